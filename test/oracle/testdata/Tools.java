import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's tools one after another in one JVM. Each line of input is a class, its standard input
 * and its arguments, each in base64. Each line of output is the exit status, and standard output in
 * base64.
 */
public class Tools {
  private static Integer status;

  public static void main(String[] ignored) throws Exception {
    BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
    PrintStream results = System.out;
    List<Runnable> hooks = new ArrayList<>();
    Exit.setShutdownHookAdder((name, hook) -> hooks.add(hook));
    Exit.setExitProcedure(
        (code, message) -> {
          status = status == null ? code : status;
          throw new Error("exit", null, false, false) {};
        });
    for (String line; (line = commands.readLine()) != null; hooks.clear()) {
      String[] words =
          Arrays.stream(line.split(" ", -1))
              .map(word -> new String(Base64.getDecoder().decode(word), StandardCharsets.UTF_8))
              .toArray(String[]::new);
      ByteArrayOutputStream output = new ByteArrayOutputStream();
      System.setIn(new ByteArrayInputStream(words[1].getBytes(StandardCharsets.UTF_8)));
      System.setOut(new PrintStream(output, true, StandardCharsets.UTF_8));
      status = null;
      try {
        Class.forName("org.apache.kafka.tools." + words[0])
            .getMethod("main", String[].class)
            .invoke(null, (Object) Arrays.copyOfRange(words, 2, words.length));
      } catch (InvocationTargetException e) {
        status = status == null ? 1 : status;
      }
      hooks.forEach(Runnable::run);
      String encoded = Base64.getEncoder().encodeToString(output.toByteArray());
      results.println((status == null ? 0 : status) + " " + encoded);
    }
    Runtime.getRuntime().halt(0);
  }
}
