// Builds on several threads, while the JVM takes faults of its own and starts a child.
import java.util.stream.IntStream;

public class Host {
    static native int buildValue();

    public static void main(String[] arguments) throws Exception {
        System.load(arguments[0]);
        System.out.println("value " + IntStream.range(0, 4).parallel().map(i -> buildValue()).max().getAsInt());
        try {
            System.out.println(System.getProperty("absent").length());
        } catch (NullPointerException expected) {
            System.err.println("caught");
        }
        System.gc();
        System.exit(new ProcessBuilder("sh", "-c", "exit 3").start().waitFor());
    }
}
