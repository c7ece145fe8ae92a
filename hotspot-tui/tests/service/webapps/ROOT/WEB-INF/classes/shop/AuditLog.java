package shop;

import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;

final class AuditLog {
    private final File file = new File(System.getProperty("catalina.base"), "audit.log");

    void append(String line) throws IOException {
        try (FileOutputStream log = new FileOutputStream(file, true)) {
            log.write((line + "\n").getBytes(StandardCharsets.UTF_8));
            log.getFD().sync(); // waits here
        }
    }
}
