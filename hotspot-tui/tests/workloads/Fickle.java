/** A method that takes a new branch each time that it has been compiled. */
public final class Fickle {
    static long total;

    static void pick(int x) {
        if (x == 1) total += 3; if (x == 2) total += 5; if (x == 3) total += 7; if (x == 4) total += 11;
        if (x == 5) total += 13; if (x == 6) total += 17; if (x == 7) total += 19; if (x == 8) total += 23;
        if (x == 9) total += 29; if (x == 10) total += 31; if (x == 11) total += 37; if (x == 12) total += 41;
        if (x == 13) total += 43; if (x == 14) total += 47; if (x == 15) total += 53; if (x == 16) total += 59;
    }

    static class Shape {
        int sides() {
            return 0;
        }
    }

    static final class Square extends Shape {
        @Override
        int sides() {
            return 4;
        }
    }

    /** Its code assumes that no class overrides `sides`, until its callee loads one. */
    static void measure(Shape shape, boolean loads) throws Exception {
        total += shape.sides();
        load(loads);
        total += shape.sides();
    }

    static void load(boolean loads) throws Exception {
        if (loads) {
            Workload.sink = Class.forName("Fickle$Square");
        }
    }

    public static void main(String[] arguments) throws Exception {
        Workload.ready();
        for (int branch = 1; branch <= 16; branch++) {
            for (int call = 0; call < 30_000; call++) {
                pick(0);
            }
            pick(branch);
            Thread.sleep(130);
        }
        Shape shape = new Shape();
        for (int call = 0; call <= 30_000; call++) {
            measure(shape, call == 30_000);
        }
        Workload.done();
    }
}
