import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/** Wants one CPU for three seconds, and states how much of it it got. */
public final class Spin {
    public static void main(String[] arguments) throws Exception {
        ThreadMXBean threads = ManagementFactory.getThreadMXBean();
        Workload.ready();
        long began = System.nanoTime();
        long cpuBefore = threads.getCurrentThreadCpuTime();
        for (long end = Workload.after(3); System.nanoTime() < end; ) {
            Burn.heavy();
        }
        long cpu = threads.getCurrentThreadCpuTime() - cpuBefore;
        long elapsed = System.nanoTime() - began;
        Workload.fact("cpu", cpu);
        Workload.fact("elapsed", elapsed);
        Workload.done();
    }
}
