//! Where each package's classes were loaded from. Only the kind of place is kept, and never its path.

use std::sync::Arc;

use super::{Jvm, fields::Fields, memory::Memory, text};
use crate::model::{Method, Origin, Origins, own_code::package_of};

const MAX_PACKAGES: usize = 8192;
const LIBRARY_FOLDERS: &[&str] =
    &["/lib/", "/libs/", "/jars/", "/.m2/", "/.gradle/", "/.ivy2/", "/share/java/"];

pub struct OriginReader {
    pub known: Arc<Origins>,
    fields: Fields,
    /// Those of a `java.lang.Class`. Until JDK 25 its protection domain is in one that no class file declares.
    mirror_slots: Vec<u32>,
}

/// A `CodeSource`'s location. In a nested jar, `!` ends each archive.
fn origin_at(protocol: &str, path: &str) -> Origin {
    let innermost = path.trim_end_matches(['/', '!']);
    let in_archive = innermost.rsplit('!').next().unwrap_or_default();
    match protocol {
        "jrt" if path.starts_with("/java.") || path.starts_with("/jdk.") => Origin::Jdk,
        _ if innermost.ends_with(".jar")
            && LIBRARY_FOLDERS.iter().any(|folder| in_archive.contains(folder)) =>
        {
            Origin::LibraryJar
        }
        _ if innermost.ends_with("-INF/classes") => Origin::Folder,
        "file" if path.ends_with('/') => Origin::Folder,
        _ => Origin::Elsewhere,
    }
}

impl OriginReader {
    pub fn new(jvm: Arc<Jvm>) -> Self {
        let class = jvm.structs.well_known_klass(&jvm.memory, "Class");
        let slots = class.and_then(|class| jvm.slots(&jvm.memory, class)).unwrap_or_default();
        Self { known: Arc::default(), fields: Fields::new(jvm), mirror_slots: slots.fields }
    }

    /// `None` if it cannot be read just now, as while objects move.
    fn read(&mut self, klass: u64) -> Option<Origin> {
        let jvm = &self.fields.jvm.clone();
        let memory = &jvm.memory;
        let mirror = jvm
            .mirror(memory, klass)
            .filter(|&mirror| jvm.class_of(mirror).as_deref() == Some("java.lang.Class"))?;
        if jvm.object_of(memory, jvm.loader_root(memory, klass)?).is_none() {
            return Some(Origin::Jdk);
        }
        let mut referents =
            self.mirror_slots.iter().filter_map(|&slot| jvm.layout.objects.reference(memory, mirror, slot));
        let domain = referents
            .find(|&object| jvm.class_of(object).as_deref() == Some("java.security.ProtectionDomain"))?;
        let source = self.fields.reference(memory, domain, "codesource");
        let Some(location) = source.and_then(|source| self.fields.reference(memory, source, "location"))
        else {
            return Some(Origin::Elsewhere);
        };
        let [protocol, path] = ["protocol", "path"].map(|field| {
            let (span, is_utf16) =
                jvm.layout.string(memory, self.fields.reference(memory, location, field)?)?;
            Some(text::java_string(&memory.span(span)?, is_utf16))
        });
        Some(origin_at(&protocol?, &path?))
    }

    /// The first class of a package that can be read speaks for all of it.
    pub fn meet(&mut self, method: &Method, klass: u64) {
        let package = package_of(&method.name);
        if self.known.len() < MAX_PACKAGES
            && !self.known.contains_key(package)
            && let Some(epoch) = self.fields.jvm.settled_epoch()
            && let Some(origin) = self.read(klass)
            && self.fields.jvm.settled_epoch() == Some(epoch)
        {
            Arc::make_mut(&mut self.known).insert(package.into(), origin);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_packaging_tells_the_application_from_its_libraries() {
        for (protocol, path, origin) in [
            ("file", "/var/lib/tomcat/webapps/ROOT/WEB-INF/classes/", Origin::Folder),
            ("file", "/srv/webapps/ROOT/WEB-INF/lib/json.jar", Origin::LibraryJar),
            ("jar", "file:/app.jar!/BOOT-INF/classes!/", Origin::Folder),
            ("jar", "nested:/app.jar/!BOOT-INF/classes/!/", Origin::Folder),
            ("jar", "file:/app.jar!/BOOT-INF/lib/json.jar!/", Origin::LibraryJar),
            ("jar", "nested:/app.jar/!BOOT-INF/lib/json.jar!/", Origin::LibraryJar),
            ("file", "/home/me/.m2/repository/json/json-1.jar", Origin::LibraryJar),
            ("file", "/srv/fat.jar", Origin::Elsewhere),
            ("jrt", "/java.sql", Origin::Jdk),
            ("jrt", "/shop.core", Origin::Elsewhere),
        ] {
            assert_eq!(origin_at(protocol, path), origin, "{path}");
        }
    }
}
