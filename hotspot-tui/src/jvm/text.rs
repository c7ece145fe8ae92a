//! HotSpot's spellings of names, turned into Java's.

pub fn modified_utf8(bytes: &[u8]) -> String {
    simd_cesu8::mutf8::decode_lossy(bytes).into_owned()
}

pub fn until_nul(bytes: &[u8]) -> String {
    modified_utf8(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
}

/// The characters of a `java.lang.String`.
pub fn java_string(bytes: &[u8], is_utf16: bool) -> String {
    if is_utf16 {
        String::from_utf16_lossy(&bytemuck::pod_collect_to_vec(&bytes[..bytes.len() & !1]))
    } else {
        bytes.iter().copied().map(char::from).collect()
    }
}

/// `[[Ljava/util/Map$Entry;` becomes `java.util.Map$Entry[][]`.
pub fn class_name(internal: &str) -> String {
    let element = internal.trim_start_matches('[');
    let dimensions = internal.len() - element.len();
    let element = match element {
        _ if dimensions == 0 => element,
        "Z" => "boolean",
        "B" => "byte",
        "C" => "char",
        "S" => "short",
        "I" => "int",
        "J" => "long",
        "F" => "float",
        "D" => "double",
        _ => element.strip_prefix('L').and_then(|name| name.strip_suffix(';')).unwrap_or(element),
    };
    // Class.getName puts a slash before a hidden class's address, where HotSpot has a plus.
    element.replace('/', ".").replace("+0x", "/0x") + &"[]".repeat(dimensions)
}

pub fn method_name(internal_class: &str, method: &str) -> String {
    format!("{}.{method}", class_name(internal_class))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_are_spelled_as_in_java() {
        for (internal, java) in [
            ("[B", "byte[]"),
            ("B", "B"),
            ("[[Ljava/util/Map$Entry;", "java.util.Map$Entry[][]"),
            ("a/B$$Lambda+0x0000123", "a.B$$Lambda/0x0000123"),
        ] {
            assert_eq!(class_name(internal), java);
        }
    }

    #[test]
    fn characters_beyond_the_bmp_survive_both_encodings() {
        assert_eq!(modified_utf8(b"\xed\xa0\xbd\xed\xb8\x80"), "😀");
        assert_eq!(java_string(&[0x3d, 0xd8, 0x00, 0xde], true), "😀");
        assert_eq!(java_string(&[0xe9], false), "é");
    }
}
