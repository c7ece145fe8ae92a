import com.sun.management.ThreadMXBean;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.List;

/** How a workload talks to its test: it says "ready", waits for a line, states facts, says "done". */
final class Workload {
    interface Body {
        void run() throws Exception;
    }

    private static final BufferedReader IN = new BufferedReader(new InputStreamReader(System.in));
    static volatile Object sink;

    static void ready() throws IOException {
        say("ready");
    }

    static void done() throws IOException {
        say("done");
    }

    private static void say(String word) throws IOException {
        System.out.println(word);
        if (IN.readLine() == null) {
            System.exit(0);
        }
    }

    static void fact(String name, Object value) {
        System.out.println(name + "=" + value);
    }

    static Thread start(String name, Body body) {
        Thread thread = new Thread(null, () -> {
            try {
                body.run();
            } catch (Exception failure) {
                throw new IllegalStateException(failure);
            }
        }, name, 8 << 20);
        thread.setDaemon(true);
        thread.start();
        return thread;
    }

    static void together(String prefix, int count, Body body) throws InterruptedException {
        List<Thread> threads = new ArrayList<>();
        for (int i = 0; i < count; i++) {
            threads.add(start(prefix + i, body));
        }
        for (Thread thread : threads) {
            thread.join();
        }
    }

    /** Finding the bean allocates, so it is done once, and only by the workloads that measure. */
    private static final class Threads {
        static final ThreadMXBean BEAN = (ThreadMXBean) ManagementFactory.getThreadMXBean();
    }

    static long allocatedBytes() {
        return Threads.BEAN.getThreadAllocatedBytes(Thread.currentThread().getId());
    }

    static long after(double seconds) {
        return System.nanoTime() + (long) (seconds * 1e9);
    }

    static void until(Thread thread, Thread.State state) throws InterruptedException {
        while (thread.getState() != state) {
            Thread.sleep(1);
        }
    }
}
