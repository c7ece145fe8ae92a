package shop;

final class Form {
    static int countNumbers(String... fields) {
        int numbers = 0;
        for (String field : fields) {
            try {
                Integer.parseInt(field); // costs here
                numbers++;
            } catch (NumberFormatException text) {
                continue;
            }
        }
        return numbers;
    }
}
