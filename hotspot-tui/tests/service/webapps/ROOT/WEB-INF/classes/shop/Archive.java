package shop;

import java.io.IOException;
import java.io.OutputStream;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.zip.GZIPOutputStream;

final class Archive {
    private static final byte[] ORDERS =
            new Random(1).ints(30_000, 0, 9).mapToObj(Integer::toString).collect(Collectors.joining(",")).getBytes();

    static void pack(OutputStream into) throws IOException {
        try (GZIPOutputStream packed = new GZIPOutputStream(into) {{ def.setLevel(9); }}) {
            packed.write(ORDERS); // costs here
        }
    }
}
