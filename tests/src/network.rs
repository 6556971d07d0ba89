//! Hosts in network namespaces, behind a router that a test can make drop or slow their traffic. All of it is within
//! namespaces of the test's own, which have no route out and end with it. It needs `unshare`, `nsenter` and iproute2.

use std::{fs, path::Path, process::Command};

const INSIDE: &str = "MUSTER_TEST_NETWORK";

/// The test's own process is on the router.
pub struct Network {
    hosts: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Host(u8);

#[track_caller]
fn shell(script: &str) {
    let ran = Command::new("sh").args(["-ec", script]).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").output().unwrap();
    assert!(ran.status.success(), "{script}: {}", String::from_utf8_lossy(&ran.stderr));
}

impl Network {
    /// Runs the calling test again in new namespaces. That run gets the network, and this one `None` once it has passed.
    pub fn enter() -> Option<Self> {
        if std::env::var_os(INSIDE).is_some() {
            shell("mount -t tmpfs none /run; ip link set lo up; echo 1 > /proc/sys/net/ipv4/ip_forward");
            return Some(Self { hosts: 0 });
        }
        let test = std::thread::current().name().unwrap().to_owned();
        let mut again = Command::new("unshare");
        again.args(["--map-root-user", "--net", "--mount"]).arg(std::env::current_exe().unwrap());
        assert!(
            again.args(["--ignored", "--exact", "--nocapture", &test]).env(INSIDE, "1").status().unwrap().success()
        );
        None
    }

    pub fn add_host(&mut self) -> Host {
        self.hosts += 1;
        let n = self.hosts;
        shell(&format!(
            "ip netns add h{n}
            ip link add to{n} type veth peer name eth0 netns h{n}
            ip address add 10.77.{n}.1/24 dev to{n}
            ip link set to{n} up
            nsenter --net=/run/netns/h{n} sh -ec 'ip address add 10.77.{n}.2/24 dev eth0; ip link set lo up; ip link set eth0 up; ip route add default via 10.77.{n}.1'"
        ));
        Host(n)
    }

    /// What `from` sends to `to` vanishes without a word.
    pub fn cut(&self, from: Host, to: Host) {
        shell(&format!("ip rule add preference 10 from {} to {} blackhole", from.address(), to.address()));
    }

    /// What is sent to `host` queues for up to a second, at 256 kbit/s.
    pub fn slow(&self, host: Host) {
        shell(&format!("tc qdisc add dev to{} root tbf rate 256kbit burst 4kb latency 1s", host.0));
    }

    pub fn heal(&self) {
        shell("while ip rule delete preference 10; do :; done");
        (1..=self.hosts).for_each(|n| shell(&format!("tc qdisc delete dev to{n} root || true")));
    }

    /// Makes `folder` a disk of its own, which can be filled.
    pub fn mount_disk(&self, folder: &Path, mebibytes: u32) {
        fs::create_dir_all(folder).unwrap();
        shell(&format!("mount -t tmpfs -o size={mebibytes}m none {folder:?}"));
    }
}

impl Host {
    pub fn address(self) -> String {
        format!("10.77.{}.2", self.0)
    }

    /// The program keeps the process's id, so that signals reach it.
    pub fn command(self, program: &Path) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/run/netns/h{}", self.0)).arg(program);
        command
    }
}
