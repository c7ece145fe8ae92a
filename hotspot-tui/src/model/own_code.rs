//! Telling the user's own code from the JDK's and from libraries: by package, and by where it was loaded from.

use std::{collections::BTreeSet, sync::Arc};

use rustc_hash::FxHashMap;

use super::{Frame, Name, Stack};

const JDK: &[&str] = &["java.", "javax.", "jdk.", "sun.", "com.sun."];
#[rustfmt::skip]
const LIBRARIES: &[&str] = &[
    "akka.", "ch.qos.", "clojure.", "com.alibaba.druid.", "com.amazonaws.", "com.azure.", "com.datastax.", "com.fasterxml.",
    "com.github.benmanes.", "com.google.", "com.hazelcast.", "com.ibm.", "com.mchange.", "com.microsoft.", "com.mongodb.",
    "com.mysql.", "com.netflix.", "com.rabbitmq.", "com.zaxxer.", "feign.", "groovy.", "io.agroal.", "io.grpc.", "io.lettuce.",
    "io.micrometer.", "io.micronaut.", "io.netty.", "io.opentelemetry.", "io.quarkus.", "io.r2dbc.", "io.reactivex.",
    "io.undertow.", "io.vertx.", "jakarta.", "kotlin.", "kotlinx.", "okhttp3.", "okio.", "oracle.", "org.apache.",
    "org.bouncycastle.", "org.codehaus.", "org.eclipse.", "org.elasticsearch.", "org.glassfish.", "org.h2.", "org.hibernate.",
    "org.jboss.", "org.jdbi.", "org.jooq.", "org.mariadb.", "org.mybatis.", "org.postgresql.", "org.quartz.", "org.redisson.",
    "org.slf4j.", "org.springframework.", "org.sqlite.", "org.xnio.", "reactor.", "redis.clients.", "retrofit2.", "scala.",
    "software.amazon.",
];
/// Tomcat compiles the user's pages into this package.
const PAGES: &str = "org.apache.jsp.";

/// The kind of place that a package's classes were loaded from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Jdk,
    /// Loose class files, as in `WEB-INF/classes`.
    Folder,
    /// A jar among others, as in `WEB-INF/lib`.
    LibraryJar,
    Elsewhere,
}

pub type Origins = std::collections::BTreeMap<Name, Origin>;

/// How likely a frame is to be the user's. In a stack, the innermost frame of the highest rank counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    NotJava,
    Jdk,
    Library,
    /// An unknown package in a jar among others. Some applications are nothing but such jars.
    PerhapsOwn,
    Own,
}

fn is_in(packages: &[&str], name: &str) -> bool {
    packages.iter().any(|package| name.starts_with(package))
}

pub fn is_of_jdk(class: &str) -> bool {
    is_in(JDK, class)
}

/// Empty for the default package.
pub fn package_of(method: &str) -> &str {
    method.rsplitn(3, '.').nth(2).unwrap_or_default()
}

/// What an organisation's packages share: `com.shop` of `com.shop.web`, and `shop` of `shop.web`.
fn family_of(package: &str) -> &str {
    let is_domain = package.split('.').next().is_some_and(|first| first.len() <= 3);
    package.match_indices('.').nth(is_domain.into()).map_or(package, |(dot, _)| &package[..dot])
}

#[derive(Clone, Debug, Default)]
pub struct OwnCode {
    /// Packages or classes from `--own`. If there are any, nothing else is the user's.
    pub chosen: Vec<String>,
    origins: Arc<Origins>,
    /// Those of the main class and of the packages in folders. Their jars are the application's modules.
    families: BTreeSet<String>,
    /// Of the packages in `origins`, which spares going through the lists of names.
    ranks: Arc<FxHashMap<Name, Rank>>,
}

impl OwnCode {
    /// A snapshot keeps what it was made with, unless this names others.
    pub fn choose(&mut self, packages: &[String]) {
        if !packages.is_empty() {
            self.chosen = packages.to_vec();
        }
    }

    pub fn origins(&self) -> &Arc<Origins> {
        &self.origins
    }

    /// True if packages that were known already may now rank otherwise.
    pub fn learn(&mut self, origins: Arc<Origins>, main_class: Option<&str>) -> bool {
        if origins.len() == self.origins.len() {
            return false;
        }
        let in_folders =
            origins.iter().filter(|&(_, &origin)| origin == Origin::Folder).map(|(package, _)| &**package);
        let of_main =
            main_class.filter(|main| !main.ends_with(".jar")).and_then(|main| Some(main.rsplit_once('.')?.0));
        let families = in_folders.chain(of_main).map(|package| family_of(package).to_owned()).collect();
        let has_changed = self.families != families;
        self.families = families;
        let rank = |(package, &origin): (&Name, &Origin)| {
            (package.clone(), self.rank_by(&format!("{package}."), Some(origin)))
        };
        self.ranks = Arc::new(origins.iter().map(rank).collect());
        self.origins = origins;
        has_changed
    }

    fn rank_by(&self, name: &str, origin: Option<Origin>) -> Rank {
        match origin {
            _ if is_of_jdk(name) => Rank::Jdk,
            Some(Origin::Jdk) => Rank::Jdk,
            Some(Origin::Folder) => Rank::Own,
            _ if is_in(LIBRARIES, name) && !name.starts_with(PAGES) => Rank::Library,
            Some(Origin::LibraryJar) if !self.families.contains(family_of(name.trim_end_matches('.'))) => {
                Rank::PerhapsOwn
            }
            _ => Rank::Own,
        }
    }

    pub fn rank(&self, frame: &Frame) -> Rank {
        if !frame.kind.is_java() {
            return Rank::NotJava;
        }
        let name = &frame.method.name;
        // A lambda's shell or a proxy, which has no source to go to.
        if frame.line == 0 && name.contains("$$") {
            return Rank::Jdk;
        }
        let is_chosen =
            |chosen: &String| name.strip_prefix(chosen).is_some_and(|rest| rest.starts_with(['.', '$']));
        let guess = self.ranks.get(package_of(name)).copied().unwrap_or_else(|| self.rank_by(name, None));
        match self.chosen.iter().any(is_chosen) {
            true => Rank::Own,
            false if self.chosen.is_empty() => guess,
            false => guess.min(Rank::Library),
        }
    }

    pub fn is_framework(&self, frame: &Frame) -> bool {
        matches!(self.rank(frame), Rank::Jdk | Rank::Library)
    }

    /// The frame that is nearest to the user's own code, with its rank. `known` is kept from one stack to the next.
    pub fn nearest<'a>(&self, stack: &'a Stack, known: &mut Nearest<'a>) -> Option<(Rank, &'a Frame)> {
        stack.without_native().fold(known, None, |outer, frame| {
            let rank = self.rank(frame);
            outer.filter(|&(outer, _)| outer > rank).or(Some((rank, frame)))
        })
    }

    /// Failing one of the user's, a library's; failing that, any.
    pub fn first_frame<'a>(&self, stack: &'a Stack) -> Option<&'a Frame> {
        self.nearest(stack, &mut Nearest::default()).map(|(_, frame)| frame)
    }
}

pub type Nearest<'a> = FxHashMap<u64, Option<(Rank, &'a Frame)>>;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{FrameKind, stack::Interner};

    fn first(own: &OwnCode, leaf_first: &[&str]) -> String {
        let frames: Vec<_> =
            leaf_first.iter().map(|name| Frame { kind: FrameKind::C2, ..Frame::label(name) }).collect();
        own.first_frame(&Interner::default().intern(&frames)).unwrap().method.name.clone()
    }

    #[test]
    fn names_places_and_the_option_each_have_their_say() {
        let stack = [
            "org.w3c.dom.Node.get",
            "net.rare.json.Parser.next",
            "com.shop.core.Cart$$Lambda/0x1.apply",
            "com.shop.core.Cart.total",
            "org.apache.commons.Loop.each",
            "com.shop.web.Page.render",
            "org.apache.catalina.Valve.invoke",
        ];
        let mut own = OwnCode::default();
        let mut origins = Origins::from([("org.w3c.dom".into(), Origin::Jdk)]);
        let mut after = |package: &str, origin| {
            origins.insert(package.into(), origin);
            own.learn(origins.clone().into(), Some("org.apache.catalina.Bootstrap"));
            first(&own, &stack)
        };
        assert_eq!(after("com.shop.core", Origin::LibraryJar), "net.rare.json.Parser.next");
        assert_eq!(after("net.rare.json", Origin::LibraryJar), "com.shop.web.Page.render");
        assert_eq!(after("com.shop.web", Origin::Folder), "com.shop.core.Cart.total");
        own.chosen = vec!["org.apache.commons".to_owned(), "com.shop.co".to_owned()];
        assert_eq!(first(&own, &stack), "org.apache.commons.Loop.each");
    }
}
