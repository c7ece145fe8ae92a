import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.lang.invoke.MethodHandle;

/** Becomes the program that its arguments name, once its input ends. It needs JDK 22, and runs from this source. */
public final class Exec {
    public static void main(String[] arguments) throws Throwable {
        Linker linker = Linker.nativeLinker();
        MethodHandle execv = linker.downcallHandle(
                linker.defaultLookup().find("execv").orElseThrow(),
                FunctionDescriptor.of(ValueLayout.JAVA_INT, ValueLayout.ADDRESS, ValueLayout.ADDRESS));
        MemorySegment words = Arena.global().allocate(ValueLayout.ADDRESS, arguments.length + 1);
        for (int i = 0; i < arguments.length; i++) {
            words.setAtIndex(ValueLayout.ADDRESS, i, Arena.global().allocateFrom(arguments[i]));
        }
        System.out.println("ready");
        System.in.read();
        throw new IllegalStateException("execv gave " + (int) execv.invokeExact(words.get(ValueLayout.ADDRESS, 0), words));
    }
}
