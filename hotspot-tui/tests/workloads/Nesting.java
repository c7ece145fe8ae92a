/** Calls that go deep, and from JDK 21 calls that a virtual thread leaves open on its carrier. */
public final class Nesting {
    static long took;

    static void dive(int depth) {
        if (depth > 1) {
            dive(depth - 1);
        }
    }

    static void surface() {
        Workload.sink = null;
    }

    static void work() {
        long began = System.nanoTime();
        for (int i = 0; i < 200; i++) {
            dive(100);
        }
        took = System.nanoTime() - began;
        surface();
    }

    static void plunge(int depth) {
        if (depth > 1) {
            plunge(depth - 1);
        }
    }

    static void hop() {
        for (int i = 0; i < 50; i++) {
            Thread.yield();
        }
    }

    public static void main(String[] arguments) throws Exception {
        Workload.ready();
        plunge(2100);
        work();
        Workload.fact("dives_ns", took);
        if (arguments.length > 0) {
            Runnable hop = Nesting::hop;
            ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, hop)).join();
        }
        Workload.done();
    }
}
