/** Compiled code that copies references, and so is mostly in a stub and the collector's barrier around it. */
public final class Copies {
    static Object[] from = new Object[64];
    static Object[] to = new Object[64];
    static int length = 40;

    static void copy() {
        System.arraycopy(from, 0, to, 0, length);
    }

    static void shuffle() {
        while (true) {
            copy();
        }
    }

    public static void main(String[] arguments) throws Exception {
        Workload.start("burner", Copies::shuffle);
        Thread.sleep(500);
        Workload.ready();
        Workload.done();
    }
}
