import java.util.concurrent.locks.ReentrantLock;

/** Threads that were deadlocked, blocked or asleep before anyone looked. */
public final class Stuck {
    static final class Fork {}

    static final Fork FORK = new Fork();
    static final ReentrantLock KNIFE = new ReentrantLock();

    static void nap(int depth) throws InterruptedException {
        if (depth == 0) {
            Thread.sleep(Long.MAX_VALUE);
        } else {
            nap(depth - 1);
        }
    }

    static void eat() {
        synchronized (FORK) {
            Workload.sink = FORK;
        }
    }

    public static void main(String[] arguments) throws Exception {
        for (int i = 0; i < 200_000; i++) {
            eat();
        }
        Thread left = Workload.start("left", () -> {
            synchronized (FORK) {
                while (!KNIFE.isLocked()) {
                    Thread.sleep(1);
                }
                KNIFE.lock();
            }
        });
        Workload.until(left, Thread.State.TIMED_WAITING);
        Thread right = Workload.start("right", () -> {
            KNIFE.lock();
            eat();
        });
        Workload.until(right, Thread.State.BLOCKED);
        Workload.until(left, Thread.State.WAITING);
        for (int i = 0; i < 3; i++) {
            Workload.until(Workload.start("guest-" + i, Stuck::eat), Thread.State.BLOCKED);
        }
        Workload.until(Workload.start("a sleeper whose name is longer than fifteen bytes", () -> nap(20)), Thread.State.TIMED_WAITING);
        Workload.start("odd \u001b[2J\n\u5b57\ud83d\ude00</svg>;", () -> nap(0));
        Workload.start(new String(new char[65_535]).replace('\0', 'n'), () -> nap(0));
        Workload.fact("right", right.getId());
        Workload.ready();
        Workload.done();
    }
}
