import java.util.concurrent.atomic.AtomicLong;

/** Collects, deoptimises, unloads classes and starts threads until its input ends, and checks its own sums. */
public final class Churn {
    interface Shape {
        long area(long side);
    }

    static final Shape[] SHAPES = {side -> side * side, side -> 2 * side, side -> side + 7, side -> 0};

    static long sum(Shape shape) {
        long total = 0;
        for (long side = 0; side < 1000; side++) {
            total += shape.area(side);
        }
        return total;
    }

    // Even plugins run only under even(), and odd ones under odd(): any other pairing is a wrong name.
    static void even(Runnable plugin) {
        plugin.run();
    }

    static void odd(Runnable plugin) {
        plugin.run();
    }

    public static void main(String[] arguments) throws Exception {
        // Milliseconds between rounds, for a long run that should leave the machine usable.
        int rest = arguments.length > 0 ? Integer.parseInt(arguments[0]) : 0;
        long[] expected = {332_833_500, 999_000, 506_500, 0};
        AtomicLong wrong = new AtomicLong();
        Object lock = new Object();
        Workload.start("loader", () -> {
            java.util.Random random = new java.util.Random(1);
            for (int round = 0; ; round++) {
                int number = random.nextInt(1000);
                Runnable plugin = (Runnable) new Loading().plugin(number).getConstructor().newInstance();
                for (int i = 0; i < 4; i++) {
                    if (number % 2 == 0) {
                        even(plugin);
                    } else {
                        odd(plugin);
                    }
                }
                Thread.sleep(rest);
                if (round % 10 == 0) {
                    System.gc();
                }
            }
        });
        Workload.start("spawner", () -> {
            for (int round = 0; ; round++) {
                int shape = round / 50 % SHAPES.length;
                Workload.together("worker-" + round + "-", 2, () -> {
                    synchronized (lock) {
                        Workload.sink = new byte[50_000];
                        wrong.addAndGet(sum(SHAPES[shape]) == expected[shape] ? 0 : 1);
                    }
                });
                Thread.sleep(2 + rest / 4);
            }
        });
        Workload.ready();
        Workload.fact("wrong", wrong.get());
        Workload.done();
    }
}
