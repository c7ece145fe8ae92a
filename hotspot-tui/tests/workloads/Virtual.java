import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.ReentrantLock;

/** Virtual threads that do what the first argument says. Needs JDK 21. */
public final class Virtual {
    static final class Gate {}

    static final CountDownLatch NEWS = new CountDownLatch(1);
    static final Semaphore PERMITS = new Semaphore(0);
    static final LongAdder ARRIVED = new LongAdder();

    /** Its class cannot be initialised without a wait, which pins the thread on every JDK. */
    static final class Slow {
        static {
            try {
                Thread.sleep(2500);
            } catch (InterruptedException unexpected) {
                throw new IllegalStateException(unexpected);
            }
        }
    }

    static ExecutorService executor() throws ReflectiveOperationException {
        return (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
    }

    static void together(int count, Workload.Body body) throws Exception {
        ExecutorService threads = executor();
        for (int i = 0; i < count; i++) {
            threads.submit(task(body));
        }
        threads.shutdown();
        threads.awaitTermination(1, TimeUnit.MINUTES);
    }

    static Callable<Object> task(Workload.Body body) {
        return () -> {
            body.run();
            return null;
        };
    }

    static void descend(int depth, Workload.Body body) throws Exception {
        if (depth == 0) {
            body.run();
        } else {
            descend(depth - 1, body);
        }
    }

    static void compute() throws InterruptedException {
        for (long end = Workload.after(2); System.nanoTime() < end; ) {
            Thread.sleep(1);
            for (long pause = Workload.after(0.01); System.nanoTime() < pause; ) {
                Burn.heavy();
            }
        }
    }

    static void awaitNews() throws InterruptedException {
        ARRIVED.increment();
        NEWS.await();
    }

    static void awaitPermit() throws InterruptedException {
        ARRIVED.increment();
        PERMITS.acquire();
    }

    static void nap() {
        try {
            ARRIVED.increment();
            Thread.sleep(3_600_000);
        } catch (InterruptedException unexpected) {
            throw new IllegalStateException(unexpected);
        }
    }

    /** Of each ten, six wait for news, three sleep, and one waits for a permit from deep in its stack. */
    static void crowd(int count) throws Exception {
        ExecutorService threads = executor();
        for (int i = 0; i < count / 10; i++) {
            for (int each = 0; each < 3; each++) {
                threads.submit(task(Virtual::awaitNews));
                threads.submit(task(Virtual::awaitNews));
                Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, (Runnable) Virtual::nap);
            }
            threads.submit(task(() -> descend(20, Virtual::awaitPermit)));
        }
        while (ARRIVED.sum() < count) {
            Thread.sleep(10);
        }
        Thread.sleep(200);
        Workload.ready();
        for (long end = Workload.after(2); System.nanoTime() < end; Thread.sleep(1)) {
            Workload.sink = new byte[200_000];
        }
    }

    static void contend() throws Exception {
        ReentrantLock lock = new ReentrantLock(true);
        Gate gate = new Gate();
        LongAdder locking = new LongAdder();
        LongAdder entering = new LongAdder();
        Workload.ready();
        long end = Workload.after(2);
        together(50, () -> {
            while (System.nanoTime() < end) {
                long began = System.nanoTime();
                lock.lock();
                locking.add(System.nanoTime() - began);
                Thread.sleep(5);
                lock.unlock();
            }
        });
        together(20, () -> {
            for (int round = 0; round < 5; round++) {
                long began = System.nanoTime();
                synchronized (gate) {
                    entering.add(System.nanoTime() - began);
                    Thread.sleep(10);
                }
                Thread.sleep(1);
            }
        });
        Workload.fact("locking", locking);
        Workload.fact("entering", entering);
    }

    /** The thread waits for a lock while it holds a monitor, and ends with no other wait. */
    static void contendWhilePinned() throws Exception {
        ReentrantLock lock = new ReentrantLock(true);
        lock.lock();
        Workload.ready();
        executor().submit(task(() -> {
            synchronized (Gate.class) {
                long began = System.nanoTime();
                lock.lock();
                Workload.sink = System.nanoTime() - began;
            }
        }));
        Thread.sleep(500);
        lock.unlock();
        Thread.sleep(1500);
        Workload.fact("locking", Workload.sink);
    }

    static synchronized void hold() throws InterruptedException {
        for (long end = Workload.after(2.5); System.nanoTime() < end; ) {
            Thread.sleep(20);
        }
    }

    public static void main(String[] arguments) throws Exception {
        together(1, () -> Thread.sleep(1));
        switch (arguments[0]) {
            case "crowd":
                crowd(Integer.parseInt(arguments[1]));
                break;
            case "contend":
                contend();
                break;
            case "contend-pinned":
                contendWhilePinned();
                break;
            case "compute":
                Workload.ready();
                together(1, () -> descend(40, Virtual::compute));
                break;
            case "hold":
                Workload.ready();
                together(1, () -> descend(3, Virtual::hold));
                break;
            case "initialise":
                Workload.ready();
                together(1, () -> Workload.sink = new Slow());
                break;
            default:
                throw new IllegalArgumentException(arguments[0]);
        }
        Workload.done();
    }
}
