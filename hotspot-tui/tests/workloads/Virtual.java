import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;

/** Virtual threads that compute, and wait for a monitor and for a lock. Needs JDK 21. */
public final class Virtual {
    static final class Gate {}

    static ExecutorService executor() throws ReflectiveOperationException {
        return (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
    }

    static void compute() {
        for (long end = Workload.after(0.05); System.nanoTime() < end; ) {
            Burn.heavy();
        }
    }

    public static void main(String[] arguments) throws Exception {
        ExecutorService threads = executor();
        Gate gate = new Gate();
        ReentrantLock lock = new ReentrantLock();
        Workload.ready();
        long began = System.nanoTime();
        for (int i = 0; i < 10; i++) {
            threads.submit(() -> {
                lock.lock();
                Thread.sleep(20);
                lock.unlock();
                synchronized (gate) {
                    compute();
                }
                return null;
            });
        }
        threads.shutdown();
        threads.awaitTermination(1, TimeUnit.MINUTES);
        Workload.fact("elapsed", System.nanoTime() - began);
        Workload.done();
    }
}
