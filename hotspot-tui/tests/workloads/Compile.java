import java.io.File;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import javax.tools.ToolProvider;

/** Runs javac on the folder that the argument names, again and again. */
public final class Compile {
    public static void main(String[] arguments) throws Exception {
        File output = Files.createTempDirectory(new File(System.getProperty("java.class.path").split(":")[0]).toPath(), "javac").toFile();
        List<String> options = new ArrayList<>(java.util.Arrays.asList("-d", output.getPath()));
        for (File source : new File(arguments[0]).listFiles()) {
            options.add(source.getPath());
        }
        Workload.start("javac", () -> {
            while (ToolProvider.getSystemJavaCompiler().run(null, null, null, options.toArray(new String[0])) == 0) {
                Trouble.ROUNDS.increment();
            }
        });
        Workload.ready();
        Workload.done();
    }
}
