/** A collection moves a lock while one thread waits, and a second thread then waits at its new address. */
public final class Overtake {
    static final class Gate {}

    static Thread blockOn(Gate gate) throws InterruptedException {
        Thread waiter = Workload.start("waiter", () -> {
            synchronized (gate) {
                Workload.sink = gate;
            }
        });
        Workload.until(waiter, Thread.State.BLOCKED);
        // The state changes before the thread has stopped spinning.
        Thread.sleep(10);
        return waiter;
    }

    public static void main(String[] arguments) throws Exception {
        Workload.ready();
        int rounds = 10;
        for (int round = 0; round < rounds; round++) {
            Gate gate = new Gate();
            Thread first;
            Thread second;
            synchronized (gate) {
                first = blockOn(gate);
                System.gc();
                second = blockOn(gate);
            }
            first.join();
            second.join();
        }
        Workload.fact("waits", 2 * rounds);
        Workload.done();
    }
}
