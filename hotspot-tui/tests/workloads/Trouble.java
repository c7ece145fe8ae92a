import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.locks.LockSupport;

/** Keeps up the trouble that its argument names, and counts its rounds. */
public final class Trouble {
    static final List<Object> KEPT = new ArrayList<>();
    static final Object LOCK = new Object();
    static final java.util.concurrent.locks.ReentrantLock FAIR = new java.util.concurrent.locks.ReentrantLock(true);
    static final java.util.concurrent.atomic.LongAdder ROUNDS = new java.util.concurrent.atomic.LongAdder();
    static volatile boolean calm;
    static int state;

    static void countedLoop() {
        int value = state;
        for (int i = 0; i < 300_000_000; i++) {
            value = value * 31 + (value >>> 7) + i;
        }
        state = value;
    }

    static void round(String trouble) throws Exception {
        switch (calm ? "none" : trouble) {
            case "gc":
                while (KEPT.size() < 300_000) {
                    KEPT.add(new int[4]);
                }
                System.gc();
                break;
            case "allocation":
                Workload.sink = new byte[1000];
                break;
            case "heap":
                for (int i = 0; i < 40_000; i++) {
                    Workload.sink = new byte[1000];
                }
                KEPT.add(new byte[400_000]);
                Thread.sleep(100);
                break;
            case "safepoint":
                countedLoop();
                break;
            case "code_cache":
                Runnable plugin = (Runnable) new Loading().plugin(KEPT.size()).getConstructor().newInstance();
                KEPT.add(plugin);
                plugin.run();
                break;
            case "monitors":
                synchronized (LOCK) {
                    Thread.yield();
                }
                break;
            case "parks":
                FAIR.lock();
                FAIR.unlock();
                break;
            default:
                Workload.sink = String.valueOf(System.nanoTime());
                LockSupport.parkNanos(20_000_000);
        }
    }

    public static void main(String[] arguments) throws Exception {
        String trouble = arguments[0];
        for (int i = 0; i < (trouble.equals("monitors") || trouble.equals("parks") ? 4 : 1); i++) {
            Workload.start("worker-" + i, () -> {
                while (true) {
                    round(trouble);
                    ROUNDS.increment();
                }
            });
        }
        if (trouble.equals("safepoint")) {
            Workload.start("stopper", () -> {
                while (true) {
                    Thread.sleep(200);
                    Thread.getAllStackTraces();
                }
            });
        }
        Workload.ready();
        while (true) {
            Workload.fact("rounds", ROUNDS.sum());
            Workload.done();
            calm = arguments.length > 1;
        }
    }
}
