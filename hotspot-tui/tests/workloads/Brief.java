import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/** Threads that each compute for a few milliseconds and end. With "exit", one burst of allocation and no more. */
public final class Brief {
    public static void main(String[] arguments) throws Exception {
        if (arguments.length > 0) {
            Shapes.often(8_000_000);
            Workload.fact("allocated", Workload.allocatedBytes());
            System.exit(0);
        }
        ThreadMXBean threads = ManagementFactory.getThreadMXBean();
        long[] used = new long[1];
        Workload.ready();
        for (int i = 0; i < 200; i++) {
            Workload.start("brief-" + i, () -> {
                while (threads.getCurrentThreadCpuTime() < 5_000_000) {
                    Workload.sink = threads;
                }
                used[0] += threads.getCurrentThreadCpuTime();
            }).join();
        }
        Workload.fact("cpu", used[0]);
        Thread.sleep(200);
        Workload.done();
    }
}
