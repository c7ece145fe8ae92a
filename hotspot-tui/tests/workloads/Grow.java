import java.lang.management.BufferPoolMXBean;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.zip.Deflater;

/** Memory that grows in the ways that are named, a hundred times a second and for so many seconds. */
public class Grow {
    static final class Order { final byte[] lines = new byte[200]; }

    static final class Cache {
        static final Map<Integer, Order> ENTRIES = new HashMap<>();
    }

    static final List<Object> KEPT = new ArrayList<>();
    static final byte[] TEXT = new byte[1000];

    static Deflater compress() {
        Deflater deflater = new Deflater();
        deflater.setInput(TEXT);
        deflater.finish();
        deflater.deflate(new byte[100]);
        return deflater;
    }

    static void open() {
        KEPT.add(compress());
    }

    /** It faults far more than any leak, and gives all of it back. */
    static void tidy() {
        List<Deflater> some = new ArrayList<>();
        for (int i = 0; i < 8; i++) {
            some.add(compress());
        }
        some.forEach(Deflater::end);
    }

    static void buffer() {
        KEPT.add(ByteBuffer.allocateDirect(64 << 10));
    }

    static void dig(int depth, CountDownLatch latch) throws InterruptedException {
        if (depth == 0) {
            latch.await();
        } else {
            dig(depth - 1, latch);
        }
    }

    static void step(String way) {
        switch (way) {
            case "orders":
                for (int i = 0; i < 40; i++) {
                    Cache.ENTRIES.put(Cache.ENTRIES.size(), new Order());
                }
                break;
            case "catalog":
                while (Cache.ENTRIES.size() < 200_000) {
                    Cache.ENTRIES.put(Cache.ENTRIES.size(), new Order());
                }
                break;
            case "garbage":
                for (int i = 0; i < 400; i++) {
                    Workload.sink = new Order();
                }
                break;
            case "deflaters":
                open();
                break;
            case "tidy":
                tidy();
                break;
            case "buffers":
                buffer();
                break;
            case "threads":
                Workload.start("deep", () -> dig(3000, new CountDownLatch(1)));
                break;
            default:
                throw new IllegalArgumentException(way);
        }
    }

    public static void main(String[] arguments) throws Exception {
        String[] ways = arguments[0].split(",");
        BufferPoolMXBean direct = ManagementFactory.getPlatformMXBeans(BufferPoolMXBean.class).stream()
                .filter(pool -> pool.getName().equals("direct")).findAny().get();
        for (String way : ways) {
            step(way);
        }
        Workload.fact("buffers", direct.getCount());
        Workload.ready();
        while (true) {
            long start = System.nanoTime();
            for (int steps = 0; steps < 100 * Double.parseDouble(arguments[1]); steps++) {
                for (String way : ways) {
                    step(way);
                }
                Thread.sleep(Math.max(0, steps * 10 - (System.nanoTime() - start) / 1_000_000));
            }
            Workload.fact("buffers", direct.getCount());
            Workload.fact("buffer bytes", direct.getMemoryUsed());
            Workload.done();
        }
    }
}
