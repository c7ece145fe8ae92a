import java.util.concurrent.atomic.AtomicLong;

/** Ways of allocating that mislead a sampler of TLAB refills. Each runs for some seconds and states its own counts. */
public final class Shapes {
    static final class First {
        long value;
    }

    static final class Filler {
        long value;
    }

    static final class Wide {
        long a, b, c, d, e, f, g, h, i, j, k, l;
    }

    static final AtomicLong rounds = new AtomicLong();
    static final AtomicLong total = new AtomicLong();

    static void first(int count) {
        for (int i = 0; i < count; i++) {
            Workload.sink = new First();
        }
    }

    static void often(int count) {
        for (int i = 0; i < count; i++) {
            Workload.sink = new Filler();
        }
    }

    static void seldom(int count) {
        for (int i = 0; i < count; i++) {
            Workload.sink = new Filler();
        }
    }

    static void wide(int count) {
        for (int i = 0; i < count; i++) {
            Workload.sink = new Wide();
        }
    }

    static void array(int length) {
        if (length != 0) {
            Workload.sink = new byte[length];
        }
    }

    /** The median of three, since a reading of the JVM's own count is now and then far off. */
    static long bytesOf(Workload.Body body) throws Exception {
        body.run();
        long[] readings = new long[3];
        for (int i = 0; i < readings.length; i++) {
            long measuring = -Workload.allocatedBytes() + Workload.allocatedBytes();
            long before = Workload.allocatedBytes();
            body.run();
            readings[i] = Workload.allocatedBytes() - before - measuring;
        }
        java.util.Arrays.sort(readings);
        return readings[1];
    }

    static Workload.Body counted(Workload.Body body) {
        return () -> {
            body.run();
            total.addAndGet(Workload.allocatedBytes());
        };
    }

    /** Fillers from one site and from another, wide objects, and an array's length. */
    static int[] roundOf(String shape) {
        switch (shape) {
            case "workers":
                return new int[] {1500, 500, 200, 0};
            case "short-threads":
                return new int[] {750, 250, 0, 8000};
            case "rhythm":
                return new int[] {32_768, 10_922, 0, 1 << 20};
            case "quick-rhythm":
                return new int[] {300, 100, 0, 9600};
            case "steady":
                return new int[] {750, 250, 100, 0};
            default:
                throw new IllegalArgumentException(shape);
        }
    }

    public static void main(String[] arguments) throws Exception {
        String shape = arguments[0];
        int[] counts = roundOf(shape);
        Workload.Body[] parts = {
            () -> first(1), () -> often(counts[0]), () -> seldom(counts[1]), () -> wide(counts[2]), () -> array(counts[3])
        };
        long[] bytes = new long[parts.length];
        for (int part = 0; part < parts.length; part++) {
            bytes[part] = bytesOf(parts[part]);
        }
        Workload.Body round = () -> {
            for (Workload.Body part : parts) {
                part.run();
            }
            rounds.incrementAndGet();
        };
        Workload.Body wholeLife = counted(round);
        Workload.ready();
        long end = Workload.after(Double.parseDouble(arguments[1]));
        Workload.together("worker-", shape.equals("workers") ? 200 : 1, counted(() -> {
            while (System.nanoTime() < end) {
                if (shape.equals("short-threads")) {
                    Workload.start("request", wholeLife).join();
                } else {
                    round.run();
                }
                if (shape.equals("workers") || shape.equals("rhythm")) {
                    Thread.sleep(shape.equals("workers") ? 50 : 1);
                }
            }
        }));
        Workload.fact("Shapes$First", rounds.get() * bytes[0]);
        Workload.fact("Shapes$Filler", rounds.get() * (bytes[1] + bytes[2]));
        Workload.fact("Shapes$Wide", rounds.get() * bytes[3]);
        Workload.fact("byte[]", rounds.get() * bytes[4]);
        Workload.fact("Shapes.often", rounds.get() * bytes[1]);
        Workload.fact("Shapes.seldom", rounds.get() * bytes[2]);
        Workload.fact("total", total.get());
        Workload.done();
    }
}
