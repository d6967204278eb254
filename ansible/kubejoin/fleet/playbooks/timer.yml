# Gives each node in turn the renewal timer, and stops at the first that does not work.
# Each option of a task is the variable of the same name with kubejoin_ in front.
- name: Install the renewal timer
  hosts: "{{ kubejoin_hosts }}"
  serial: "{{ kubejoin_serial | default(1) }}"
  max_fail_percentage: 0
  gather_facts: false
  become: true
  tasks:
    - name: Install the timer
      kubejoin.fleet.timer:
        metrics_file: "{{ kubejoin_metrics_file | default(omit) }}"
        approve: "{{ kubejoin_approve | default(omit) }}"
        control_plane: "{{ kubejoin_control_plane | default(omit) }}"
        ca: "{{ kubejoin_ca | default(omit) }}"
        executable: "{{ kubejoin_executable | default(omit) }}"
        root: "{{ kubejoin_root | default(omit) }}"
        profile: "{{ kubejoin_profile | default(omit) }}"
        timeout: "{{ kubejoin_timeout | default(omit) }}"
      register: kubejoin_outcome
      ignore_unreachable: true
    - ansible.builtin.import_tasks: tasks/stop_if_unreachable.yml
