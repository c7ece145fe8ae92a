import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.List;

/** Young collections with much to copy, then a full one. Nothing is collected before or after. */
public final class Collect {
    public static void main(String[] arguments) throws Exception {
        Workload.ready();
        List<Object> kept = new ArrayList<>();
        for (int i = 0; i < 12_000_000; i++) {
            Workload.sink = new long[6];
            if (i % 20 == 0) {
                kept.add(Workload.sink);
            }
        }
        System.gc();
        Thread.getAllStackTraces();
        // ZGC remembers the rate of allocation for two seconds, and starts cycles until it has forgotten.
        boolean isZ = ManagementFactory.getRuntimeMXBean().getInputArguments().contains("-XX:+UseZGC");
        Thread.sleep(isZ ? 3000 : 700);
        Workload.fact("kept", kept.size());
        Workload.done();
    }
}
