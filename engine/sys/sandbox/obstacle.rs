//! Why bubblewrap does not start on this machine, and what mends that.

use std::path::Path;

/// What is known of the machine.
#[derive(Default)]
struct Machine {
    has_apparmor_restriction: bool,
    forbids_user_namespaces: bool,
    is_pod: bool,
    is_container: bool,
}

/// `printed` is bubblewrap's own message, or the error of starting it. Blocks.
pub fn explain(printed: &str) -> String {
    let is_set = |name: &str, value: &str| {
        std::fs::read_to_string(Path::new("/proc/sys").join(name)).is_ok_and(|text| text.trim() == value)
    };
    let machine = Machine {
        has_apparmor_restriction: is_set("kernel/apparmor_restrict_unprivileged_userns", "1"),
        forbids_user_namespaces: is_set("kernel/unprivileged_userns_clone", "0")
            || is_set("user/max_user_namespaces", "0"),
        is_pod: std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
        is_container: ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists()),
    };
    format!("{} ({printed})", machine.cause(printed))
}

impl Machine {
    fn cause(&self, printed: &str) -> &'static str {
        let says = |words: &[&str]| words.iter().any(|word| printed.contains(word));
        let lacks_capabilities = says(&["uid map", "RTM_NEWADDR", "RTM_NEWLINK"]);
        let is_refused = lacks_capabilities || says(&["namespace", "not permitted", "Permission denied"]);
        match self {
            _ if says(&["cannot start bwrap", "bwrap is not installed"]) => {
                "the sandbox needs bubblewrap: install the package `bubblewrap`"
            }
            _ if !is_refused => "the sandbox does not start",
            // AppArmor lets the namespace be made, and then takes the capabilities in it away.
            Self { has_apparmor_restriction: true, .. } if lacks_capabilities => {
                "AppArmor restricts user namespaces: on the host, load the profile docs/deploy/bwrap.apparmor"
            }
            Self { is_pod: true, .. } => {
                "the pod's security settings forbid the sandbox: use those of docs/deploy/pod.yaml"
            }
            Self { is_container: true, .. } => {
                "the container forbids the sandbox: run it with the security options seccomp=unconfined, \
                 apparmor=unconfined and systempaths=unconfined"
            }
            Self { forbids_user_namespaces: true, .. } => {
                "user namespaces are turned off: raise the sysctl user.max_user_namespaces, and set \
                 kernel.unprivileged_userns_clone to 1 if there is one"
            }
            _ if says(&["mount proc"]) => "parts of /proc are masked, so the sandbox cannot mount its own: unmask them",
            _ => "this system refuses the namespaces that the sandbox needs",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_fits_the_message_and_the_machine() {
        let ubuntu = || Machine { has_apparmor_restriction: true, ..Machine::default() };
        let no_namespace = "bwrap: No permissions to create new namespace";
        let no_proc = "bwrap: Can't mount proc on /newroot/proc: Operation not permitted";
        for (machine, printed, expected) in [
            (ubuntu(), "bwrap: setting up uid map: Permission denied", "AppArmor"),
            (ubuntu(), "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", "AppArmor"),
            (ubuntu(), "cannot start bwrap: it is not installed", "install the package"),
            (ubuntu(), "bwrap: Can't find source path /gone", "does not start"),
            (Machine { is_container: true, ..ubuntu() }, no_namespace, "the container"),
            (Machine { is_container: true, ..ubuntu() }, "bwrap: setting up uid map: Permission denied", "AppArmor"),
            (Machine { is_pod: true, is_container: true, ..Machine::default() }, no_proc, "the pod"),
            (Machine { forbids_user_namespaces: true, ..Machine::default() }, no_namespace, "sysctl"),
            (Machine::default(), no_proc, "masked"),
        ] {
            let cause = machine.cause(printed);
            assert!(cause.contains(expected), "{printed}: {cause}");
        }
    }
}
