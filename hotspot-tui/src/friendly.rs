//! Java names as people know them. They are for screens and text: JSON and exports keep the JVM's own.

use std::{borrow::Cow, sync::LazyLock};

use regex_lite::Regex;

use crate::units::printable;

/// A text that has the first is searched for the second, which is replaced by the third.
const RULES: &[(&str, &str, &str)] = &[
    ("/0x", r"/0x[0-9a-f]{8,}", ""),
    ("$$Lambda", r"\$\$Lambda(\$\d+)?(/\d+)?", "$$$$Lambda"),
    ("LambdaForm$", r"(LambdaForm\$[A-Z]+)\d*/\d+", "$1"),
    // JDK 8's javac does not name the method around a lambda within a lambda.
    (".lambda$", r"\.lambda\$null\$\d+", ".lambda"),
    (".lambda$", r"\.lambda\$([^$ .]+)\$([0-9a-f]+\$)?\d+", ".$1$$lambda"),
    ("$lambda", r"\$lambda[$-]\d+", "$$lambda"),
    ("$anonfun$", r"\.\$anonfun\$([^$ .]+)\$\d+", ".$1$$lambda"),
    ("$Proxy", r"(jdk\.proxy)\d+\.", "$1."),
    ("$Proxy", r"\$Proxy\d+\b", "$$Proxy"),
    ("Accessor", r"(\.Generated[A-Za-z]+Accessor)\d+", "$1"),
    ("CGLIB$$", r"(CGLIB(\$\$FastClass)?)\$\$[0-9a-f]+", "$1"),
    ("_$$_jvst", r"_\$\$_jvst[0-9a-f]+_[0-9a-f]+", "_$$$$_jvst"),
    ("$", r"\$(HibernateProxy|ByteBuddy|MockitoMock|auxiliary)\$\w+", "$$$1"),
];

static PATTERNS: LazyLock<Vec<Option<Regex>>> =
    LazyLock::new(|| RULES.iter().map(|(_, pattern, _)| Regex::new(pattern).ok()).collect());

/// Lambdas by the method that they are in, and generated classes without what differs from one run to the next.
/// `text` may be a whole sentence.
pub fn friendly(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    for (index, &(hint, _, replacement)) in RULES.iter().enumerate() {
        if text.contains(hint)
            && let Some(Cow::Owned(changed)) =
                PATTERNS[index].as_ref().map(|pattern| pattern.replace_all(&text, replacement))
        {
            text = changed.into();
        }
    }
    text
}

/// Friendly, and safe to print.
pub fn readable(text: &str) -> String {
    printable(&friendly(text)).into_owned()
}

/// Without its package, as in `OrderDao.find:42`.
pub fn shorten(method: &str) -> &str {
    &method[method.rmatch_indices('.').nth(1).map_or(0, |(dot, _)| dot + 1)..]
}

pub fn short_class(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}

/// A jar without its folder, or a main class without its module. Either would crowd the name off a narrow screen.
pub fn main_name(main: &str) -> &str {
    main.rsplit('/').next().unwrap_or(main)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_generators_names_lose_their_numbers() {
        for (name, known_as) in [
            ("shop.Cart.lambda$total$12:40", "shop.Cart.total$lambda:40"),
            ("shop.Cart.lambda$total$5f3a9c1e$1", "shop.Cart.total$lambda"),
            ("shop.Cart.lambda$null$3", "shop.Cart.lambda"),
            ("shop.CartKt.total$lambda$0", "shop.CartKt.total$lambda"),
            ("shop.Cart.$anonfun$total$1", "shop.Cart.total$lambda"),
            ("shop.Cart$$Lambda$14/0x0000000800c03000.apply", "shop.Cart$$Lambda.apply"),
            ("shop.Cart$$Lambda/0x00007f1234001000", "shop.Cart$$Lambda"),
            ("shop.Cart$$Lambda$1/791452441.run", "shop.Cart$$Lambda.run"),
            (
                "java.lang.invoke.LambdaForm$DMH/1556956098.invokeStatic",
                "java.lang.invoke.LambdaForm$DMH.invokeStatic",
            ),
            ("jdk.proxy2.$Proxy117.find", "jdk.proxy.$Proxy.find"),
            ("sun.reflect.GeneratedMethodAccessor42.invoke", "sun.reflect.GeneratedMethodAccessor.invoke"),
            ("shop.Cart$$EnhancerBySpringCGLIB$$1a2b3c4d.total", "shop.Cart$$EnhancerBySpringCGLIB.total"),
            ("shop.Cart$$SpringCGLIB$$0.total", "shop.Cart$$SpringCGLIB.total"),
            ("shop.Order_$$_jvst5a1_2f.id", "shop.Order_$$_jvst.id"),
            ("shop.Order$HibernateProxy$Zx81kQpa.id", "shop.Order$HibernateProxy.id"),
        ] {
            assert_eq!(friendly(name), known_as);
        }
        for name in [
            "shop.Cart$1.run",
            "shop.Base64$Proxy2Pool.get",
            "http-nio-8080-exec-1",
            "libz.so.1+0x5a40",
            "/dev/0x1",
        ] {
            assert_eq!(friendly(name), name);
        }
    }
}
