import java.util.concurrent.locks.ReentrantLock;

/** Two young monitors of one class and a young lock are waited for, while collections keep moving them. */
public final class Moving {
    static final class Gate {}

    static volatile boolean isResting;

    static void hold(Gate gate) throws InterruptedException {
        synchronized (gate) {
            Thread.sleep(20);
        }
        Thread.sleep(1);
    }

    static void hold(ReentrantLock lock) throws InterruptedException {
        lock.lock();
        Thread.sleep(20);
        lock.unlock();
        Thread.sleep(1);
    }

    static Thread repeat(String name, long end, Workload.Body body) {
        return Workload.start(name, () -> {
            while (System.nanoTime() < end) {
                body.run();
                while (isResting) {
                    Thread.sleep(1);
                }
            }
        });
    }

    public static void main(String[] arguments) throws Exception {
        boolean collectsFully = arguments.length > 1;
        boolean restsMeanwhile = collectsFully && arguments[1].equals("full-between-waits");
        Workload.ready();
        Gate left = new Gate();
        Gate right = new Gate();
        ReentrantLock lock = new ReentrantLock();
        long end = Workload.after(Double.parseDouble(arguments[0]));
        Thread[] threads = {
            repeat("left-1", end, () -> hold(left)),
            repeat("left-2", end, () -> hold(left)),
            repeat("right-1", end, () -> hold(right)),
            repeat("right-2", end, () -> hold(right)),
            repeat("lock-1", end, () -> hold(lock)),
            repeat("lock-2", end, () -> hold(lock)),
            repeat("litter", end, () -> {
                for (int i = 0; i < 20_000; i++) {
                    Workload.sink = new long[1];
                }
                Thread.sleep(1);
            }),
            repeat("collector", collectsFully ? end : System.nanoTime(), () -> {
                Thread.sleep(300);
                isResting = restsMeanwhile;
                Thread.sleep(100);
                System.gc();
                isResting = false;
            }),
        };
        for (Thread thread : threads) {
            thread.join();
        }
        Workload.done();
    }
}
