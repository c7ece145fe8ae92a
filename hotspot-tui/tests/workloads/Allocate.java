/** A mix of classes, or with "exact" a known number of each. */
public final class Allocate {
    static final class Small {
        long a;
    }

    static final class Large {
        long a, b, c, d, e, f, g, h, i, j, k, l;
    }

    static void small(int count) {
        for (int i = 0; i < count; i++) {
            Workload.sink = new Small();
        }
    }

    static void large(int count) {
        for (int i = 0; i < count; i++) {
            Workload.sink = new Large();
        }
    }

    static void arrays(int count) {
        for (int i = 0; i < count; i++) {
            Workload.sink = new Small[i % 61];
        }
    }

    static void one(int kind, int count) {
        if (kind == 0) {
            small(count);
        } else if (kind == 1) {
            large(count);
        } else {
            arrays(count);
        }
    }

    public static void main(String[] arguments) throws Exception {
        boolean exact = arguments.length > 0;
        String[] names = {"Allocate$Small", "Allocate$Large", "Allocate$Small[]"};
        long[] bytes = new long[3];
        for (int kind = 0; kind < 3; kind++) {
            one(kind, 1);
            Workload.allocatedBytes();
        }
        // On JDK 8 the measuring itself allocates.
        long measuring = -Workload.allocatedBytes() + Workload.allocatedBytes();
        Workload.ready();
        Workload.start("allocator", () -> {
            java.util.Random random = new java.util.Random(1);
            for (int round = 0; round < (exact ? 60 : 9000); round++) {
                int kind = round % 3, count = exact ? 3000 : random.nextInt(4000);
                long before = Workload.allocatedBytes();
                one(kind, count);
                bytes[kind] += Workload.allocatedBytes() - before - measuring;
            }
        }).join();
        for (int kind = 0; kind < 3; kind++) {
            Workload.fact(names[kind], bytes[kind]);
        }
        Workload.done();
    }
}
