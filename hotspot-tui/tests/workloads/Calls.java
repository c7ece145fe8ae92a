/** Known numbers of calls, waits and notifies. With "now" it runs at once and exits. */
public final class Calls {
    static final class Bell {}

    static int fib(int n) {
        return n < 2 ? n : fib(n - 1) + fib(n - 2);
    }

    static void pick(int number) {
        Workload.sink = null;
    }

    static void pick(String text) {
        Workload.sink = text;
    }

    static void fail(int depth) {
        if (depth == 0) {
            throw new IllegalStateException();
        }
        fail(depth - 1);
    }

    static void work() {
        fib(20);
        for (int i = 0; i < 7; i++) {
            try {
                fail(2);
            } catch (IllegalStateException expected) {
                pick(i);
            }
        }
        pick("once");
    }

    static void ring(Bell bell) throws InterruptedException {
        for (int i = 0; i < 5; i++) {
            Thread listener = Workload.start("listener", () -> {
                synchronized (bell) {
                    bell.wait();
                }
            });
            Workload.until(listener, Thread.State.WAITING);
            synchronized (bell) {
                if (i < 3) {
                    bell.notify();
                } else {
                    bell.notifyAll();
                }
            }
            listener.join();
        }
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments.length > 0) {
            work();
            System.out.println("ran as " + System.getProperty("user.name"));
            return;
        }
        Bell bell = new Bell();
        Workload.ready();
        work();
        ring(bell);
        // A native method that makes JNI calls.
        new java.io.File("/").list();
        Workload.done();
    }
}
