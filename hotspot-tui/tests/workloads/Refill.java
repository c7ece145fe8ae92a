import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/** Each thread overflows a TLAB of 64 KiB that it took earlier. Then, after a collection, each makes one object. */
public final class Refill {
    static final class Overflowing {
        long value;
    }

    static final class First {
        long value;
    }

    static final int THREADS = 30;
    static final AtomicInteger stepsTaken = new AtomicInteger();
    static volatile int stepsAllowed;

    /** It allocates nothing itself, as a barrier or a sleep can. */
    static void work() {
        for (int step = 0; step < 3; step++) {
            while (stepsAllowed <= step) {
                LockSupport.parkNanos(20_000_000);
            }
            for (int i = 0; i < (step == 1 ? 5000 : 1); i++) {
                Workload.sink = step == 1 ? new Overflowing() : new First();
            }
            stepsTaken.incrementAndGet();
        }
    }

    static void step() throws InterruptedException {
        stepsAllowed++;
        while (stepsTaken.get() < THREADS * stepsAllowed) {
            Thread.sleep(1);
        }
    }

    public static void main(String[] arguments) throws Exception {
        for (int i = 0; i < THREADS; i++) {
            Workload.start("worker-" + i, Refill::work);
        }
        step();
        Workload.ready();
        step();
        Workload.done();
        System.gc();
        step();
        Workload.done();
    }
}
