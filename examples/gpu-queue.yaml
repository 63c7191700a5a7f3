# A queue that shares two GPUs. The engine needs the NVIDIA Container Toolkit.
#
#   resman apply -f examples/gpu-queue.yaml
#   resman run --queue gpu --image nvidia/cuda:12.4.1-base-ubuntu22.04 -- nvidia-smi
plugins:
  - name: gpu-machine
    module_name: plugins.docker
    class_name: DockerPlugin
    attributes:
      hosts:
        # With no url, this is the worker's own engine. The ids are those of `nvidia-smi -L`.
        - name: gpu-machine
          gpus: [{id: "0"}, {id: "1"}]

queues:
  - name: gpu
    plugin: gpu-machine
    default_resources: {nvidia_gpu: 1}
    maximum_allowed_resources: {nvidia_gpu: 2}
    monthly_budget_per_owner: {gpu_hours: 200}
    maximum_timeout_seconds: 86400
    attributes:
      allowed_images: ["nvidia/cuda:*"]
