# Joins or repairs each host in turn, and stops at the first that does not work afterwards.
# Each option of a task is the variable of the same name with kubejoin_ in front.
- name: Join hosts to the cluster
  hosts: "{{ kubejoin_hosts }}"
  serial: "{{ kubejoin_serial | default(1) }}"
  max_fail_percentage: 0
  gather_facts: false
  become: true
  tasks:
    - name: Join the cluster
      kubejoin.fleet.join:
        ips: "{{ kubejoin_ips }}"
        dns: "{{ kubejoin_dns | default(omit) }}"
        replace: "{{ kubejoin_replace | default(omit) }}"
        force: "{{ kubejoin_force | default(omit) }}"
        endpoint: "{{ kubejoin_endpoint | default(omit) }}"
        join_args: "{{ kubejoin_join_args | default(omit) }}"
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
