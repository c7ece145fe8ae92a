/** Compiled code that only reads the clock, which it calls with no anchor, in a loop that never ends. */
public final class Clock {
    static long sum;

    static void read() {
        sum += System.nanoTime();
    }

    static void watch() {
        while (true) {
            read();
        }
    }

    public static void main(String[] arguments) throws Exception {
        Workload.start("burner", Clock::watch);
        Thread.sleep(500);
        Workload.ready();
        Workload.done();
    }
}
