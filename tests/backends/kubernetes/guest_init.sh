#!/bin/busybox sh
# The first process of a guest. The kernel's command line gives it `number` and `other`, those of the two nodes.
/bin/busybox --install -s /bin
export PATH=/sbin:/bin GOGC=400 GODEBUG=asyncpreemptoff=1
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mkdir -p /dev/pts /dev/shm
mount -t devpts pts /dev/pts
mount -t tmpfs shm /dev/shm
mount -t tmpfs run /run
mount -t cgroup2 cgroup /sys/fs/cgroup
mount --make-rshared /

hostname "node$number"
echo "0000000000000000000000000000000$number" >/etc/machine-id
ip link set lo up
ip link set eth0 up
ip address add "192.0.2.1$number/24" dev eth0
ip route add "10.0.$other.0/24" via "192.0.2.1$other"
sed -i "s/NUMBER/$number/" /etc/cni/net.d/pods.conflist

containerd --log-level warn &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.2; done
kubelet --config /etc/kubelet.json --kubeconfig /etc/kubeconfig --node-ip "192.0.2.1$number" \
    --housekeeping-interval 60s &
wait
