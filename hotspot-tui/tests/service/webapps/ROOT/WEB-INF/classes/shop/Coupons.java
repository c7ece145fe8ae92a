package shop;

import java.util.regex.Pattern;

final class Coupons {
    private static final Pattern CODE = Pattern.compile("(.*a){6}-\\d+");

    static boolean isValid(String code) {
        return CODE.matcher(code).matches(); // costs here
    }
}
