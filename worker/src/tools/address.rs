//! Which addresses a fetch may reach. A name is judged by what it resolves to, at the moment of connecting, so
//! that it cannot answer one way for the check and another for the request.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::LazyLock,
};

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

/// What IANA's special-purpose registries mark as not globally reachable, and multicast. Of IPv6, only 2000::/3 is.
const SPECIAL: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
    192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
    ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";

#[derive(Debug, thiserror::Error)]
#[error("{0} is a private address, which `fetch.allow_private` in the worker's settings does not list")]
pub struct Private(IpAddr);

#[derive(Clone)]
pub struct Guard {
    pub allowed: Vec<IpNet>,
}

impl Guard {
    pub fn admit(&self, address: IpAddr) -> Result<(), Private> {
        static NETWORKS: LazyLock<Vec<IpNet>> =
            LazyLock::new(|| SPECIAL.split_whitespace().map(|net| net.parse().expect("the list is valid")).collect());
        let address = match address.to_canonical() {
            // NAT64 leads to the IPv4 address in its last bits.
            IpAddr::V6(six) if six.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
                Ipv4Addr::from_bits(six.to_bits() as u32).into()
            }
            other => other,
        };
        let holds = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
        if holds(&NETWORKS) && !holds(&self.allowed) { Err(Private(address)) } else { Ok(()) }
    }

    /// The client resolves nothing for a URL that holds an address itself.
    pub fn admit_url(&self, url: &reqwest::Url) -> Result<(), Private> {
        let literal = url.host_str().and_then(|host| host.trim_matches(['[', ']']).parse().ok());
        literal.map_or(Ok(()), |address| self.admit(address))
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let (admitted, refused): (Vec<SocketAddr>, _) = found.partition(|it| guard.admit(it.ip()).is_ok());
            if let (true, Some(refused)) = (admitted.is_empty(), refused.first()) {
                guard.admit(refused.ip())?;
            }
            Ok(Box::new(admitted.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(guard: &Guard, host: &str) -> bool {
        guard.admit_url(&format!("http://{host}/").parse().unwrap()).is_ok()
    }

    #[test]
    fn a_private_address_is_refused_however_it_is_written_unless_it_is_listed() {
        let guard = Guard { allowed: vec![] };
        let private = "127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 0.0.0.0 10.9.8.7 172.31.0.1 192.168.1.1 169.254.169.254 \
            100.100.100.200 224.0.0.1 255.255.255.255 user@10.0.0.1:80 [::1] [::] [::ffff:10.0.0.1] [::10.0.0.1] \
            [64:ff9b::a9fe:a9fe] [2002:7f00:1::] [fd00:ec2::254] [fe80::1] [ff02::1]";
        for host in private.split_whitespace() {
            assert!(!admits(&guard, host), "{host}");
        }
        for host in ["93.184.216.34", "172.32.0.1", "[2606:4700::1111]", "[::ffff:8.8.8.8]", "[64:ff9b::808:808]"] {
            assert!(admits(&guard, host), "{host}");
        }
        let guard = Guard { allowed: vec!["10.1.0.0/16".parse().unwrap()] };
        assert_eq!(["10.1.2.3", "[::ffff:10.1.2.3]", "10.2.0.1"].map(|host| admits(&guard, host)), [true, true, false]);
    }
}
