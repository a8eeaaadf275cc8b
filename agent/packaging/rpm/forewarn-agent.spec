# The files are packed as they are: no byte-compiling, no rewriting of interpreters.
%global __os_install_post %{nil}
%global _binary_payload w9.gzdio
%global _binary_filedigest_algorithm 8

Name: forewarn-agent
Version: @VERSION@
Release: 1
Summary: Drains an Azure VM ahead of a scheduled event
License: Unspecified
BuildArch: noarch
AutoReqProv: no
Requires: (python3 >= 3.10 or python3.12 or python3.11 or python3.13 or python3.14 or python311)
Requires: ca-certificates
Requires(post,preun,postun,posttrans): systemd, coreutils, findutils, grep

%description
Reads Azure Scheduled Events, runs drain and recover hooks, and approves
an event when the Forewarn control plane says that the group has room.

%install
cp -a "%{payload}/." "%{buildroot}"

%files
%dir /etc/forewarn
%dir /etc/forewarn/agent.d
/usr/bin/forewarn-agent
/usr/lib/forewarn-agent
%dir /usr/lib/systemd/logind.conf.d
/usr/lib/systemd/logind.conf.d/zz-forewarn-agent.conf
/usr/lib/systemd/system/forewarn-agent.service
/usr/share/forewarn-agent

%post
@SCRIPTLETS@

# $1 is how many versions will be installed afterwards.
if [ "$1" -eq 1 ]; then
    after_install
fi

%preun
@SCRIPTLETS@

if [ "$1" -eq 0 ]; then
    before_removal
    disable_unit
else
    remove_bytecode
fi

%postun
@SCRIPTLETS@

reload_systemd

%posttrans
@SCRIPTLETS@

# Only now have the old version's files gone.
after_upgrade
