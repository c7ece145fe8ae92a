import java.io.File;
import java.lang.ref.SoftReference;
import java.lang.ref.WeakReference;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** A heap in which each class has a known holder, and a thread that goes on making garbage. */
public class Hoard {
    static final class Order { final byte[] lines = new byte[40]; long total; }
    static final class Ticket { long first, second; }
    static final class Price { long cents; }
    static final class Session { long user; }
    static final class Draft { long words; }
    static final class Thumbnail { long pixels; }
    static final class Report { long rows; }
    static final class Scrap { long first, second, third; }
    static final class Service { Object state; }
    static final class Archive { final List<Report> reports = new ArrayList<>(); }

    static final class Cache {
        static final Map<Integer, Order> ENTRIES = new HashMap<>();
    }

    /** Each has a few of the orders, or none for good. */
    static final class Decoys {
        static final Map<Integer, Order> RECENT = new LinkedHashMap<>();
        static final List<WeakReference<Order>> WATCHED = new ArrayList<>();
        static final Order[] FIRST = new Order[100];
    }

    public static final class Plugin {
        /** A loader's own statics do not keep it alive. */
        static final Object SELF = Plugin.class.getClassLoader();
        static final Object[] BALLAST = new Object[10];
    }

    static final class PluginLoader extends URLClassLoader {
        PluginLoader() throws Exception {
            super(new URL[] {new File(System.getProperty("java.class.path").split(":")[0]).toURI().toURL()}, null);
        }
    }

    static final List<Ticket> QUEUE = new LinkedList<>();
    static final Map<Integer, Price> PRICES = new TreeMap<>();
    static final ThreadLocal<List<Session>> SESSIONS = ThreadLocal.withInitial(ArrayList::new);
    static final Map<String, Service> SERVICES = new HashMap<>();
    static final List<Object> LISTENERS = new ArrayList<>();
    static final long[] TABLE = new long[1 << 20];
    static SoftReference<List<Thumbnail>> thumbnails;

    static void fill(int orders) throws Exception {
        for (int i = 0; i < orders; i++) {
            Cache.ENTRIES.put(i, new Order());
        }
        for (int i = 0; i < 10_000; i++) {
            Decoys.RECENT.put(i, new Order());
            Decoys.WATCHED.add(new WeakReference<>(Cache.ENTRIES.get(i)));
            Decoys.FIRST[i % 100] = Cache.ENTRIES.get(i);
        }
        Archive archive = new Archive();
        for (int i = 0; i < 2000; i++) {
            SERVICES.computeIfAbsent("service" + i, name -> new Service()).state = i == 1234 ? archive : "idle";
        }
        thumbnails = new SoftReference<>(new ArrayList<>());
        for (int i = 0; i < 30_000; i++) {
            QUEUE.add(new Ticket());
            PRICES.put(i, new Price());
            SESSIONS.get().add(new Session());
            archive.reports.add(new Report());
            thumbnails.get().add(new Thumbnail());
        }
        for (int i = 0; i < 20; i++) {
            LISTENERS.add(new PluginLoader().loadClass("Hoard$Plugin").getConstructor().newInstance());
        }
    }

    public static void main(String[] arguments) throws Exception {
        fill(Integer.parseInt(arguments[0]));
        List<Draft> drafts = new ArrayList<>();
        for (int i = 0; i < 30_000; i++) {
            drafts.add(new Draft());
        }
        // Shenandoah would clear the soft reference.
        Workload.sink = thumbnails.get();
        System.gc();
        Workload.sink = null;
        Workload.start("scrap", () -> {
            for (; ; Thread.sleep(1)) {
                for (int i = 0; i < 5000; i++) {
                    Workload.sink = new Scrap();
                }
            }
        });
        Workload.ready();
        while (true) {
            Workload.fact("drafts", drafts.size());
            Workload.done();
        }
    }
}
