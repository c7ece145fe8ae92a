import java.util.concurrent.atomic.AtomicLong;

/** Makes exceptions and catches them: a few of each kind, or a storm in a pool that also allocates other things. */
@SuppressWarnings("serial")
public final class Throwing {
    static final class Declined extends RuntimeException {
        Declined() {
            this("declined");
        }

        Declined(String why) {
            super(why);
        }
    }

    static final class Traceless extends RuntimeException {
        Traceless() {
            super("traceless", null, false, false);
        }
    }

    static final AtomicLong parsed = new AtomicLong();

    static void pay() {
        throw new Declined();
    }

    static void parse() {
        try {
            Integer.parseInt("x");
        } catch (NumberFormatException expected) {
            parsed.incrementAndGet();
        }
    }

    static void few() throws Exception {
        for (int round = 0; round < 100; round++) {
            parse();
            parse();
            parse();
            try {
                pay();
            } catch (Declined expected) {
                Workload.sink = new Traceless();
            }
            try {
                Workload.sink = ((Object) null).toString();
            } catch (NullPointerException expected) {
                Thread.sleep(5);
            }
        }
    }

    static void request() throws Exception {
        Workload.sink = new byte[50_000];
        for (int field = 0; field < 20; field++) {
            parse();
        }
        Thread.sleep(1);
    }

    public static void main(String[] arguments) throws Exception {
        parse();
        parsed.set(0);
        Workload.ready();
        if (arguments[0].equals("few")) {
            few();
        } else {
            long end = Workload.after(Double.parseDouble(arguments[1]));
            Workload.together("worker-", 4, () -> {
                while (System.nanoTime() < end) {
                    request();
                }
            });
        }
        Workload.fact("parsed", parsed);
        Workload.done();
    }
}
