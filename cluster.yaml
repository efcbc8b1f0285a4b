# An autoscaling Ray cluster on AWS for raytok. Set the region and the security group, then
# follow docs/cluster.md.
# It passes Ray's validator, but has never been launched on AWS.
cluster_name: raytok
max_workers: 10
upscaling_speed: 1.0
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head

available_node_types:
  head:
    resources: {CPU: 0}  # no task or actor runs here
    node_config:
      InstanceType: m6i.xlarge
      # Ubuntu 24.04 with NVIDIA's driver, in any region.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      # Yours. One that Ray makes opens SSH to every address.
      SecurityGroupIds: &group [sg-00000000000000000]
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3}
  tokenizer:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 8}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: *image
      SecurityGroupIds: *group
      BlockDeviceMappings: *disk
      IamInstanceProfile: &s3 {Name: ray-autoscaler-v1}  # the head's profile, which has S3
      InstanceMarketOptions: &spot {MarketType: spot}
  reranker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}  # tokenizer actors, reads and writes use these CPUs too
    node_config:
      InstanceType: g6.2xlarge  # one L4; g5.2xlarge has an A10G
      ImageId: *image
      SecurityGroupIds: *group
      BlockDeviceMappings: *disk
      IamInstanceProfile: *s3
      InstanceMarketOptions: *spot

# Every node builds this archive, which `make cluster-archive` writes. Mounting the clone would
# make Ray hash all that it holds, .venv and .git included.
file_mounts: {"~/raytok.tar.gz": "build/raytok.tar.gz"}
# For a gated or private model, add the hub's token, which then reaches every node:
#   "~/.cache/huggingface/token": "~/.cache/huggingface/token"

setup_commands:
  - sudo sysctl -w vm.nr_hugepages=128  # 256 MB; an actor's tables take 12
  - sudo apt-get -o DPkg::Lock::Timeout=600 update -q
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -qy build-essential python3-dev python3-venv
  - test -d ~/venv || python3 -m venv ~/venv
  - grep -q venv/bin ~/.bashrc || echo 'export PATH="$HOME/venv/bin:$PATH"' >> ~/.bashrc
  - rm -rf ~/raytok && tar -xzf ~/raytok.tar.gz -C ~
  - ~/venv/bin/pip install -q "ray[data,default]==2.61.0" torch==2.13.0 boto3 "$HOME/raytok[rerank]"
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076
    --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1
    --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
