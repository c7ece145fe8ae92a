package shop;

import java.util.HashMap;
import java.util.Map;

final class Catalog {
    record Sku(int brand, int number) {
        @Override
        public int hashCode() {
            return brand;
        }
    }

    private final Map<Sku, Integer> prices = new HashMap<>();

    Catalog() {
        for (int number = 0; number < 3000; number++) {
            prices.put(new Sku(1, number), number);
        }
    }

    long total() {
        long total = 0;
        for (int number = 0; number < 3000; number += 7) {
            total += prices.get(new Sku(1, number)); // costs here
        }
        return total;
    }
}
