import java.io.ByteArrayOutputStream;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;

/** Defines copies of one class under other names, each of which a loader of its own can unload. */
public final class Loading extends ClassLoader {
    public static final class Plugin000000 implements Runnable {
        static long state;

        @Override
        public void run() {
            for (long i = 0; i < 300_000; i++) {
                state = state * 31 + i;
            }
        }
    }

    static final List<Object> KEPT = new ArrayList<>();
    private static final String TEMPLATE = read();

    private static String read() {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (InputStream in = Loading.class.getResourceAsStream("Loading$Plugin000000.class")) {
            for (int next; (next = in.read()) >= 0; ) {
                bytes.write(next);
            }
        } catch (java.io.IOException failure) {
            throw new IllegalStateException(failure);
        }
        return new String(bytes.toByteArray(), StandardCharsets.ISO_8859_1);
    }

    Class<?> plugin(int number) {
        String name = "Plugin" + Integer.toString(1_000_000 + number).substring(1);
        byte[] bytes = TEMPLATE.replace("Loading$Plugin000000", "plugins/" + name).getBytes(StandardCharsets.ISO_8859_1);
        return defineClass(null, bytes, 0, bytes.length);
    }

    static void load(int loaders, int classesEach, boolean keep) {
        for (int i = 0; i < loaders; i++) {
            Loading loader = new Loading();
            for (int j = 0; j < classesEach; j++) {
                loader.plugin(i * classesEach + j);
            }
            if (keep) {
                KEPT.add(loader);
            }
        }
    }

    public static void main(String[] arguments) throws Exception {
        load(5, 4, true);
        Workload.ready();
        load(60, 3, true);
        load(7, 2, false);
        for (int i = 0; i < 5000; i++) {
            KEPT.add(Integer.toString(i).concat(" interned").intern());
        }
        if (arguments.length > 0) {
            System.gc();
        }
        Workload.done();
    }
}
