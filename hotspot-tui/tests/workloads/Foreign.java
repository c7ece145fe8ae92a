import java.io.FileOutputStream;
import java.util.Random;
import java.util.stream.Stream;
import java.util.zip.Deflater;

/** Spends its time in zlib, in the kernel and in the collector, or else in the JNI library that it is given. */
public final class Foreign {
    static native long spin(long rounds);

    static void zip() {
        byte[] text = new byte[100_000];
        Random random = new Random(1);
        for (int i = 0; i < text.length; i++) {
            text[i] = (byte) random.nextInt(8);
        }
        for (Deflater deflater = new Deflater(9); ; deflater.reset()) {
            deflater.setInput(text);
            deflater.finish();
            deflater.deflate(new byte[text.length]);
            // Here, since a collection that is asked for while zlib has the arrays is skipped.
            System.gc();
        }
    }

    static void write() throws Exception {
        try (FileOutputStream file = new FileOutputStream("/dev/null")) {
            while (true) {
                file.write(1);
            }
        }
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments.length == 1) {
            System.load(arguments[0]);
            Workload.start("caller", () -> spin(Long.MAX_VALUE));
        } else {
            Workload.sink = Stream.generate(Object::new).limit(500_000).toArray();
            Workload.start("zipper", Foreign::zip);
            Workload.start("writer", Foreign::write);
        }
        Workload.ready();
    }
}
