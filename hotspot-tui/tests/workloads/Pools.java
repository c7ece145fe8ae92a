import java.lang.management.ManagementFactory;
import java.lang.management.MemoryPoolMXBean;
import java.util.ArrayList;
import java.util.List;

/** Fills the heap and metaspace a little more at each request, and states what the MXBeans say. */
public final class Pools {
    static final List<Object> kept = new ArrayList<>();

    static void state() {
        for (MemoryPoolMXBean pool : ManagementFactory.getMemoryPoolMXBeans()) {
            Workload.fact(pool.getName(), pool.getUsage().getUsed());
        }
        Workload.fact("heap", ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed());
    }

    static void keep(int arrays) {
        for (int i = 0; i < arrays; i++) {
            kept.add(new byte[20_000]);
        }
    }

    public static void main(String[] arguments) throws Exception {
        state();
        keep(1500);
        state();
        Workload.ready();
        System.gc();
        keep(1000);
        // Some hundreds of classes, and no collection after them.
        javax.xml.parsers.DocumentBuilderFactory.newInstance().newDocumentBuilder().newDocument();
        Thread.sleep(300);
        state();
        Workload.done();
    }
}
