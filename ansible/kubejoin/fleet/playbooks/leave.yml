# Takes each host in turn out of the cluster, and stops at the first that cannot leave.
# Each option of a task is the variable of the same name with kubejoin_ in front.
- name: Take hosts out of the cluster
  hosts: "{{ kubejoin_hosts }}"
  serial: "{{ kubejoin_serial | default(1) }}"
  max_fail_percentage: 0
  gather_facts: false
  become: true
  tasks:
    - name: Leave the cluster
      kubejoin.fleet.leave:
        remove_node: "{{ kubejoin_remove_node | default(true) }}"
        # These two have names of their own, so that a setting for another playbook allows no removal.
        force: "{{ kubejoin_leave_with_pods | default(omit) }}"
        control_plane: "{{ kubejoin_leave_control_plane | default(omit) }}"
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
