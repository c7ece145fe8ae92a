/** As many sleeping threads as its argument says. */
public final class Idle {
    public static void main(String[] arguments) throws Exception {
        for (int i = 0; i < Integer.parseInt(arguments[0]); i++) {
            Workload.start("idle-" + i, () -> Thread.sleep(Long.MAX_VALUE));
        }
        Workload.ready();
    }
}
