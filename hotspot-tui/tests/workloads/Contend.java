import java.util.LongSummaryStatistics;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.concurrent.locks.StampedLock;

/** Each kind of lock makes one thread wait for another ten times, while other threads idle. */
public final class Contend {
    static final int SHORT_MILLIS = Integer.getInteger("short", 60);

    static final class Gate {}

    interface Guard {
        void with(Workload.Body body) throws Exception;
    }

    static Guard guard(Lock lock) {
        return body -> {
            lock.lock();
            body.run();
            lock.unlock();
        };
    }

    static long waitFor(Guard guard) throws Exception {
        long[] entered = new long[1];
        Workload.Body note = () -> entered[0] = System.nanoTime();
        long began = System.nanoTime();
        guard.with(note);
        return entered[0] - began;
    }

    static Thread contend(String name, Guard guard) throws Exception {
        waitFor(guard);
        return new Thread(() -> {
            LongSummaryStatistics waited = new LongSummaryStatistics();
            try {
                for (int round = 0; round < 10; round++) {
                    int millis = round == 5 ? 1300 : SHORT_MILLIS;
                    Thread[] waiter = new Thread[1];
                    guard.with(() -> {
                        waiter[0] = Workload.start("waiter", () -> waited.accept(waitFor(guard)));
                        while (waiter[0].getState() == Thread.State.RUNNABLE) {
                            Thread.sleep(1);
                        }
                        Thread.sleep(millis);
                    });
                    waiter[0].join();
                }
            } catch (Exception failure) {
                throw new IllegalStateException(failure);
            }
            Workload.fact(name, waited.getSum());
            if (Boolean.getBoolean("longest")) {
                Workload.fact("longest " + name, waited.getMax());
            }
        }, "holder");
    }

    public static void main(String[] arguments) throws Exception {
        Gate gate = new Gate();
        Semaphore semaphore = new Semaphore(1);
        String locks = "java.util.concurrent.locks.";
        Thread[] holders = {
            contend("Contend$Gate", body -> {
                synchronized (gate) {
                    body.run();
                }
            }),
            contend(locks + "ReentrantLock$NonfairSync", guard(new ReentrantLock())),
            contend(locks + "ReentrantReadWriteLock$NonfairSync", guard(new ReentrantReadWriteLock().writeLock())),
            contend(locks + "StampedLock", guard(new StampedLock().asWriteLock())),
            contend("java.util.concurrent.Semaphore$NonfairSync", body -> {
                semaphore.acquire();
                body.run();
                semaphore.release();
            }),
        };
        System.gc();
        Workload.ready();
        ExecutorService pool = Executors.newFixedThreadPool(2, task -> new Thread(task, "idler"));
        pool.submit(() -> new CountDownLatch(1).await(1, TimeUnit.SECONDS));
        pool.submit(() -> {});
        for (Thread holder : holders) {
            holder.start();
        }
        for (Thread holder : holders) {
            holder.join();
        }
        pool.shutdown();
        Workload.done();
    }
}
