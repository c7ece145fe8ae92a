import java.io.ByteArrayOutputStream;
import java.io.InputStream;
import java.lang.management.GarbageCollectorMXBean;
import java.lang.management.ManagementFactory;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.channels.Pipe;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Does one thing as fast as it can for some seconds, each time that it is asked, and states the JVM's own counts.
 * With no time given it never stops, and states its rounds so far.
 */
public final class Storm {
    public static final class Plugin implements Runnable {
        static int state;

        static void a() { state += 1; }
        static void b() { state += 2; }
        static void c() { state += 3; }
        static void d() { state += 4; }
        static void e() { state += 5; }
        static void f() { state += 6; }
        static void g() { state += 7; }
        static void h() { state += 8; }

        @Override
        public void run() {
            a(); b(); c(); d(); e(); f(); g(); h();
        }
    }

    static final class Loader extends ClassLoader {
        Class<?> define(byte[] code) {
            return defineClass("Storm$Plugin", code, 0, code.length);
        }
    }

    static final AtomicLong allocated = new AtomicLong();

    static byte[] plugin() throws Exception {
        ByteArrayOutputStream code = new ByteArrayOutputStream();
        try (InputStream file = Storm.class.getResourceAsStream("Storm$Plugin.class")) {
            for (int next; (next = file.read()) >= 0; ) {
                code.write(next);
            }
        }
        return code.toByteArray();
    }

    static void pass(Pipe from, Pipe to, ByteBuffer ball) throws Exception {
        ((Buffer) ball).clear();
        from.source().read(ball);
        ((Buffer) ball).flip();
        to.sink().write(ball);
    }

    static void parse() {
        try {
            Integer.parseInt("x");
        } catch (NumberFormatException expected) {
            Workload.sink = expected;
        }
    }

    static Object unsafe() throws Exception {
        Field field = Class.forName("sun.misc.Unsafe").getDeclaredField("theUnsafe");
        field.setAccessible(true);
        return field.get(null);
    }

    static Workload.Body round(String storm) throws Exception {
        byte[] code = plugin();
        switch (storm) {
            case "classes":
                return () -> new Loader().define(code);
            case "compilations":
                return () -> ((Runnable) new Loader().define(code).getConstructor().newInstance()).run();
            case "safepoints":
                return Thread::getAllStackTraces;
            case "collections":
                return () -> Workload.sink = new byte[100_000];
            case "threads":
                return () -> Workload.start("request", () -> {
                    Workload.sink = new byte[2000];
                    allocated.addAndGet(Workload.allocatedBytes());
                }).join();
            case "switches":
                Pipe there = Pipe.open();
                Pipe back = Pipe.open();
                Workload.start("echo", () -> {
                    for (ByteBuffer ball = ByteBuffer.allocateDirect(1); ; ) {
                        pass(there, back, ball);
                    }
                });
                ByteBuffer ball = ByteBuffer.allocateDirect(1);
                there.sink().write(ball);
                return () -> pass(back, there, ball);
            case "exceptions":
                return Storm::parse;
            case "faults":
                // So large a block comes from the kernel and goes back to it.
                Object unsafe = unsafe();
                Method allocate = unsafe.getClass().getMethod("allocateMemory", long.class);
                Method fill = unsafe.getClass().getMethod("setMemory", long.class, long.class, byte.class);
                Method free = unsafe.getClass().getMethod("freeMemory", long.class);
                return () -> {
                    long block = (Long) allocate.invoke(unsafe, 64L << 20);
                    for (long page = 0; page < 64L << 20; page += 4096) {
                        fill.invoke(unsafe, block + page, 1L, (byte) 1);
                    }
                    free.invoke(unsafe, block);
                };
            default:
                throw new IllegalArgumentException(storm);
        }
    }

    static long collections() {
        return ManagementFactory.getGarbageCollectorMXBeans().stream().mapToLong(GarbageCollectorMXBean::getCollectionCount).sum();
    }

    static long classes() {
        return ManagementFactory.getClassLoadingMXBean().getTotalLoadedClassCount();
    }

    static void keepUp(Workload.Body round) throws Exception {
        AtomicLong rounds = new AtomicLong();
        Workload.start("storm", () -> {
            for (; ; rounds.incrementAndGet()) {
                round.run();
            }
        });
        Workload.ready();
        while (true) {
            Workload.fact("rounds", rounds.get());
            Workload.done();
        }
    }

    public static void main(String[] arguments) throws Exception {
        Workload.Body round = round(arguments[0]);
        if (arguments.length == 1) {
            keepUp(round);
        }
        double seconds = Double.parseDouble(arguments[1]);
        round.run();
        collections();
        classes();
        Workload.allocatedBytes();
        Workload.ready();
        while (true) {
            long collections = collections();
            long classes = classes();
            allocated.set(-Workload.allocatedBytes());
            long rounds = 0;
            for (long end = Workload.after(seconds); System.nanoTime() < end; rounds++) {
                round.run();
            }
            Workload.fact("rounds", rounds);
            Workload.fact("collections", collections() - collections);
            Workload.fact("classes", classes() - classes);
            Workload.fact("allocated", allocated.get() + Workload.allocatedBytes());
            Workload.done();
        }
    }
}
