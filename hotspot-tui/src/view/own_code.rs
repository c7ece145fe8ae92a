//! Telling the user's own code from the JDK's and from libraries, by package.

use crate::model::{Frame, FrameKind, Stack};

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

fn is_in(packages: &[&str], name: &str) -> bool {
    packages.iter().any(|package| name.starts_with(package))
}

pub fn is_of_jdk(class: &str) -> bool {
    is_in(JDK, class)
}

/// The innermost frame that is not the JDK's or a known library's. Failing that, not the JDK's; failing that, any.
pub fn first_own_frame(stack: &Stack) -> Option<&Frame> {
    let outside_jdk = || {
        stack.frames().filter(|frame| {
            frame.kind != FrameKind::Label
                && !is_of_jdk(&frame.method.name)
                && !frame.method.name.contains("$$Lambda")
        })
    };
    let own = outside_jdk()
        .find(|frame| !is_in(LIBRARIES, &frame.method.name) || frame.method.name.starts_with(PAGES));
    own.or_else(|| outside_jdk().next()).or_else(|| stack.innermost_java()).or_else(|| stack.frames().next())
}

/// Without its package, as in `OrderDao.find:42`.
pub fn shorten(method: &str) -> &str {
    &method[method.rmatch_indices('.').nth(1).map_or(0, |(dot, _)| dot + 1)..]
}
