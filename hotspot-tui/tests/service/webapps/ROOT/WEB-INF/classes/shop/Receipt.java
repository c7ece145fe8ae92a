package shop;

import java.io.FileOutputStream;
import java.io.IOException;

final class Receipt {
    static void print(String text) throws IOException {
        try (FileOutputStream file = new FileOutputStream(System.getProperty("catalina.base") + "/receipt.txt", true)) {
            for (byte letter : text.getBytes()) {
                file.write(letter); // costs here
            }
        }
    }
}
