# Repairs each node in turn, and stops at the first that does not work afterwards.
# Each option of a task is the variable of the same name with kubejoin_ in front.
- name: Repair nodes
  hosts: "{{ kubejoin_hosts }}"
  serial: "{{ kubejoin_serial | default(1) }}"
  max_fail_percentage: 0
  gather_facts: false
  become: true
  tasks:
    - name: Repair the node
      kubejoin.fleet.repair:
        # kubejoin_ips and kubejoin_endpoint are for hosts that join. They must not move the nodes that work.
        ips: "{{ kubejoin_new_ips | default(omit) }}"
        endpoint: "{{ kubejoin_new_endpoint | default(omit) }}"
        dns: "{{ kubejoin_dns | default(omit) }}"
        serving_cert: "{{ kubejoin_serving_cert | default(omit) }}"
        replace_ca: "{{ kubejoin_replace_ca | default(omit) }}"
        control_plane: "{{ kubejoin_control_plane | default(omit) }}"
        repair_args: "{{ kubejoin_repair_args | default(omit) }}"
        name: "{{ kubejoin_name | default(omit) }}"
        kubeconfig: "{{ kubejoin_kubeconfig | default(omit) }}"
        context: "{{ kubejoin_context | default(omit) }}"
        controller_executable: "{{ kubejoin_controller_executable | default(omit) }}"
        executable: "{{ kubejoin_executable | default(omit) }}"
        root: "{{ kubejoin_root | default(omit) }}"
        profile: "{{ kubejoin_profile | default(omit) }}"
        timeout: "{{ kubejoin_timeout | default(omit) }}"
      register: kubejoin_outcome
      ignore_unreachable: true
    - ansible.builtin.import_tasks: tasks/stop_if_unreachable.yml
