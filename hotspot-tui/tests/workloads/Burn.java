/** Two methods that split the work 3:1, as far down the stack as the argument says. */
public final class Burn {
    static final int ROUNDS = Integer.getInteger("rounds", 10_000);
    static long state = 1;

    static long stir(long value, long rounds) {
        // A long counter keeps a safepoint, and so a recorded pc, in the loop.
        for (long i = 0; i < rounds; i++) {
            value = value * 6364136223846793005L + (value >>> 29) + i;
        }
        return value;
    }

    static void heavy() {
        state = stir(state, 3 * ROUNDS);
    }

    static void light() {
        state = stir(state, ROUNDS);
    }

    static void descend(int depth) {
        if (depth > 0) {
            descend(depth - 1);
            return;
        }
        while (true) {
            heavy();
            light();
        }
    }

    public static void main(String[] arguments) throws Exception {
        Workload.start("burner", () -> descend(Integer.parseInt(arguments[0])));
        Thread.sleep(500);
        Workload.ready();
        Workload.done();
    }
}
