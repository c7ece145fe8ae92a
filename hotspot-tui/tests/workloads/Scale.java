import java.util.concurrent.ExecutorService;

/** So many percent of 5,000 threads, 100,000 classes, 10,000 loaders, 100,000 virtual threads and 1,000 thread starts a second. */
public final class Scale {
    public static void main(String[] arguments) throws Exception {
        int percent = Integer.parseInt(arguments[0]);
        Loading.load(100 * percent, 10, true);
        for (int i = 0; i < 50 * percent; i++) {
            Workload.start("sleeper-" + i, () -> Stuck.nap(5));
        }
        ExecutorService virtual = Virtual.executor();
        for (int i = 0; i < 1000 * percent; i++) {
            virtual.submit(() -> {
                Stuck.nap(1);
                return null;
            });
        }
        Workload.start("spawner", () -> {
            for (long next = System.nanoTime(), number = 0; ; next += 100_000_000 / percent) {
                java.util.concurrent.locks.LockSupport.parkNanos(next - System.nanoTime());
                Workload.start("brief-" + number++, () -> Workload.sink = new byte[1000]);
            }
        });
        Workload.ready();
        Workload.done();
    }
}
