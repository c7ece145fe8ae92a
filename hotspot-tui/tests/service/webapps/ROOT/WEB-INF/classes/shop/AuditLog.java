package shop;

import static java.nio.file.StandardOpenOption.APPEND;
import static java.nio.file.StandardOpenOption.CREATE;
import static java.nio.file.StandardOpenOption.SYNC;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;

final class AuditLog {
    private final Path file = Path.of(System.getProperty("catalina.base"), "audit.log");

    /** On one line, since it depends on the disk whether the write or the sync waits longer. */
    void append(String line) throws IOException {
        Files.writeString(file, line + "\n", CREATE, APPEND, SYNC); // waits here
    }
}
